// What an escalation's card shows before its answers: the cause, and the values behind it.
import { namesIn, useDefinition } from "../lib/definitions.js";
import { shortId } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { link } from "../lib/router.js";
import { html } from "../lib/view.js";
import { Disclosure } from "../ui/basics.js";
import { Value } from "../ui/value.js";
import { causeSentence } from "./escalation-wording.js";
import { RepeatedCall } from "./repeated-call.js";

/** Only the server's message says which branches or variables these are about. */
const NAMED_IN_MESSAGE = ["join_unreachable", "write_conflict"];

export const Part = ({ name, title, children }) => html`<section class="part" data-part=${name}><h4>${title}</h4>${children}</section>`;

export const Conditions = ({ conditions, nameOf }) =>
  conditions?.length > 0 &&
  html`<${Part} name="conditions" title=${t("Conditions, and the values that they read")}>
    ${conditions.map(
      ({ to, when, values, missing }) => html`<div class="condition">
        <code>${when}</code>${to && html`<small>${t("to “{target}”", { target: nameOf(to) })}</small>`}
        ${Object.keys(values).length > 0 && html`<${Value} value=${values} />`}
        ${missing.length > 0 && html`<small>${t("No value: {names}", { names: missing.join(", ") })}</small>`}
      </div>`,
    )}
  <//>`;

export function Cause({ task: { escalation, activityName, processInstId } }) {
  const { reasonCode, message, error, hasOutput, output, conditions, earlierCall, input, relatives } = escalation;
  const nameOf = namesIn(useDefinition(processInstId).value);
  return html`<div class="cause">
    <p>${causeSentence(reasonCode, activityName)}</p>
    ${error && html`<p class="text error">${error}</p>`}
    <${Conditions} conditions=${conditions} nameOf=${nameOf} />
    ${hasOutput && output !== null && html`<${Part} name="output" title=${t("Output")}><${Value} value=${output} /><//>`}
    ${earlierCall ? html`<${RepeatedCall} earlier=${earlierCall} input=${input} />` : input && html`<${Part} name="input" title=${t("This call")}><${Value} value=${input} /><//>`}
    ${relatives.length > 0 && html`<${Part} name="relatives" title=${t("Other runs of this case, which may make the same call")}>
      <div class="row">${relatives.map((id) => html`<a href=${link("runs", id)}><code>${shortId(id)}</code></a>`)}</div>
    <//>`}
    <${Disclosure} class="detail-of" summary=${t("The server's message")} open=${NAMED_IN_MESSAGE.includes(reasonCode)}><p class="text">${message}</p><//>
  </div>`;
}
