// The four answers to a tripped guard.
import { get, path } from "../lib/api.js";
import { activityIn, useDefinition } from "../lib/definitions.js";
import { useLoad } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { operationLabel } from "../lib/labels.js";
import { html, useState } from "../lib/view.js";
import { Loaded, Problem } from "../ui/basics.js";
import { useFields } from "../ui/fields.js";
import { OPERATION_ICONS, Picker, SendButton, TargetPicker, terminateWarning } from "./operating.js";
import { RepeatedCall } from "./repeated-call.js";

const WORTH_RETRYING = ["activity_failed", "outcome_unknown"];

const repeatWording = (operation) =>
  ({
    RESUME: [t("Call"), t("Make the call"), t("Makes this call as well. The earlier one is not reversed.")],
    SEND: [t("Skip"), t("Move on"), t("Goes on with the earlier call's result, unless you give another.")],
  })[operation];

const wording = (operation, task) =>
  (task.escalation.reasonCode === "repeated_effect" && repeatWording(operation)) ||
  {
    INTERVENE_EXCEPTION: [t("Edit"), t("Apply and continue"), t("Change variables, then try again or go on at another step.")],
    RESUME: [t("Retry"), t("Resume"), t("Tries again what tripped the guard.")],
    SEND: [t("Move on"), t("Move on"), t("Goes on as if the step had completed.")],
    TERMINATE: [operationLabel("TERMINATE"), operationLabel("TERMINATE"), terminateWarning(task)],
  }[operation];

function firstChoice({ limitSize, reasonCode }) {
  if (["join_unreachable", "repeated_effect"].includes(reasonCode)) return "SEND";
  return limitSize !== null || WORTH_RETRYING.includes(reasonCode) ? "RESUME" : "INTERVENE_EXCEPTION";
}

function Answers({ task, operations, definition, values }) {
  const { limitSize, reasonCode, sendTargets, interveneTargets } = task.escalation;
  const [operation, setOperation] = useState(firstChoice(task.escalation));
  const [targets, setTargets] = useState({});
  const [action, setAction] = useState("");
  const variables = useFields(definition.variables ?? {}, values);
  const grant = useFields(limitSize === null ? {} : { grant: { type: "number", label: t("Raise the limit by"), default: Math.max(limitSize, 1) } });
  const output = useFields(reasonCode === "join_unreachable" ? {} : { data: { type: "any", label: t("Use this as its output") } });
  const { actions = [] } = activityIn(definition, task.activityId).config;

  const target = targets[operation] || undefined;
  const picker = (options, none) =>
    options.length > 0 &&
    html`<${TargetPicker} task=${task} targets=${options} none=${none} value=${target ?? ""} change=${(id) => setTargets({ ...targets, [operation]: id })} />`;
  const actionPicker =
    actions.length > 0 && output.view.length > 0 &&
    html`<${Picker} label=${t("Answer")} options=${[["", t("Unchanged")], ...actions.map((each) => [each, each])]} value=${action} change=${setAction} />`;
  const [controls, readArguments] = {
    INTERVENE_EXCEPTION: [
      [variables.view, grant.view, picker(interveneTargets, t("Try the same step again"))],
      () => ({ variables: variables.read(), ...grant.read(), target }),
    ],
    RESUME: [grant.view, grant.read],
    SEND: [
      [actionPicker, output.view, picker(sendTargets, t("Follow its routes"))],
      () => ({ ...output.read(), action: action || undefined, target }),
    ],
    TERMINATE: [],
  }[operation];

  const [, verb, explanation] = wording(operation, task);
  const offered = ["INTERVENE_EXCEPTION", "RESUME", "SEND", "TERMINATE"].filter((each) => task.availableOperations.includes(each));
  return html`<div class="form">
    <div class="segments stretched" role="group" aria-label=${t("Answer")}>
      ${offered.map((each) => html`<button type="button" data-operation=${each} aria-pressed=${each === operation} onClick=${() => setOperation(each)}>${wording(each, task)[0]}</button>`)}
    </div>
    <p class="hint">${explanation}</p>
    ${controls}${operations.commentBox}
    <${Problem} error=${operations.error} />
    <div class="row actions">
      <${SendButton} icon=${OPERATION_ICONS[operation]} look=${operation === "TERMINATE" ? "danger" : "primary"} disabled=${operations.busy} send=${() => operations.send(operation, readArguments)}>${verb}<//>
    </div>
  </div>`;
}

function LoadedAnswers({ task, operations }) {
  const definition = useDefinition(task.processInstId);
  const instance = useLoad(() => get(path`instances/${task.processInstId}`), []);
  return html`<${Loaded} from=${definition}>
    ${(flow) => html`<${Loaded} from=${instance}>
      ${({ variables }) => html`<${Answers} task=${task} operations=${operations} definition=${flow} values=${variables} />`}
    <//>`}
  <//>`;
}

export function ExceptionPanel(properties) {
  const { escalation, availableOperations, assignees } = properties.task;
  const answers = availableOperations.length
    ? html`<${LoadedAnswers} ...${properties} />`
    : html`<p class="hint">${t("Waiting for {names}", { names: assignees.join(", ") })}</p>`;
  return html`${escalation.earlierCall && html`<${RepeatedCall} earlier=${escalation.earlierCall} input=${escalation.input} />`}${answers}`;
}
