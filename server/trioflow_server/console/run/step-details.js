// One run of an activity, opened: its times from the events, and the rest from its history.
import { readPath } from "../lib/api.js";
import { clock, duration } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { isCollection } from "../lib/json.js";
import { html } from "../lib/view.js";
import { Conditions, Part } from "../tasks/cause.js";
import { Disclosure, Loaded, useTick, Windowed } from "../ui/basics.js";
import { Value } from "../ui/value.js";

const SAID_ELSEWHERE = ["activityId", "activityInstId", "name", "startedAt", "endedAt", "status", "summary"];
const ATTEMPTS_SHOWN = 10;
const hasContent = (value) => (isCollection(value) ? Object.keys(value).length > 0 : value !== null && value !== undefined && value !== false);

function Times({ step, activity, attempt }) {
  useTick(step.isLive && 1000);
  const { worked, waited } = step.times(activity, Date.now());
  const figure = (name, label, text) => html`<div data-figure=${name}><dt>${label}</dt><dd>${text}</dd></div>`;
  // A group works and waits at once, through the steps inside it.
  const times =
    activity.type === "SCENE_GROUP"
      ? figure("duration", t("Duration"), duration(worked + waited))
      : [figure("worked", t("Worked"), duration(worked)), figure("waited", t("Waited"), duration(waited))];
  return html`<dl class="figures">${times}${figure("attempt", t("Attempt"), attempt)}</dl>`;
}

const Traceback = ({ exception: { attempt, skill, chain }, open }) =>
  html`<${Disclosure} open=${open} summary=${t("{skill}, attempt {attempt}", { skill, attempt })}>
    ${chain.map(({ type, message, frames }, index) => html`<pre class="traceback"><strong>${index > 0 && `${t("With")} `}${type}: ${message}</strong>${frames.map((frame) => `\n${frame}`)}</pre>`)}
  <//>`;

function Record({ step, activity, nameOf, record }) {
  const { attempt, input, output, error, failedAttempts, exceptions, ...others } = record;
  const rest = Object.entries(others).filter(([key, value]) => !SAID_ELSEWHERE.includes(key) && hasContent(value));
  const latest = (items, view) => html`<${Windowed} items=${items} size=${ATTEMPTS_SHOWN} fromEnd>${view}<//>`;
  return html`<${Times} step=${step} activity=${activity} attempt=${attempt} />
    ${hasContent(input) && html`<${Part} name="input" title=${t("Input")}><${Value} value=${input} open=${2} /><//>`}
    ${output !== null && html`<${Part} name="output" title=${t("Output")}><${Value} value=${output} open=${2} /><//>`}
    <${Conditions} conditions=${record.escalations?.at(-1).conditions} nameOf=${nameOf} />
    ${failedAttempts &&
    html`<${Part} name="attempts" title=${t("Failed attempts")}>
      ${latest(failedAttempts, (each) => html`<p class="text"><small>${clock(each.at)} ${t("Attempt {attempt} failed", each)}</small> ${each.error}</p>`)}
    <//>`}
    ${error && html`<${Part} name="error" title=${t("Error")}><p class="text">${error}</p><//>`}
    ${exceptions &&
    html`<${Part} name="traceback" title=${t("Traceback")}>
      ${latest(exceptions, (each) => html`<${Traceback} key=${each.at} exception=${each} open=${each === exceptions.at(-1)} />`)}
    <//>`}
    ${rest.length > 0 && html`<${Disclosure} class="detail-of" summary=${t("The rest of its history")}><${Value} value=${Object.fromEntries(rest)} /><//>`}`;
}

export function StepDetails({ step, ...rest }) {
  const path = `process-inst/${step.instance.id}/activities/${step.activityId}/history.json`;
  const history = useLoad(() => readPath(path), [step.event, step.retry, step.tasks.length]);
  const ownRecord = ({ runs, ...latest }) => runs.find(({ activityInstId }) => activityInstId === step.id) ?? latest;
  return html`<div class="history">
    <${Loaded} from=${history}>${(found) => html`<${Record} step=${step} record=${ownRecord(found)} ...${rest} />`}<//>
  </div>`;
}
