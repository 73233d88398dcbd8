// The four answers to a tripped guard, and an admin's delegation of it.
import { get, path } from "../lib/api.js";
import { activityIn, namesIn, useDefinition } from "../lib/definitions.js";
import { useDraft } from "../lib/drafts.js";
import { useLoad } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { actionLabel } from "../lib/labels.js";
import { useIsAdmin } from "../lib/session.js";
import { html } from "../lib/view.js";
import { Loaded, Problem } from "../ui/basics.js";
import { useFields } from "../ui/fields.js";
import { answerWording, isBackwardLimit } from "./escalation-wording.js";
import { AssigneeField, draftKeyOf, OPERATION_ICONS, Picker, SendButton, TargetPicker } from "./operating.js";

const ANSWERS = ["INTERVENE_EXCEPTION", "RESUME", "SEND", "TERMINATE"];
const WORTH_RETRYING = ["activity_failed", "outcome_unknown"];
const REFRESH_MS = 2000;

function firstChoice({ limitSize, reasonCode, hasOutput }) {
  if (["join_unreachable", "repeated_effect"].includes(reasonCode)) return "SEND";
  return limitSize !== null || (WORTH_RETRYING.includes(reasonCode) && !hasOutput) ? "RESUME" : "INTERVENE_EXCEPTION";
}

function Answers({ task, operations, definition, closed }) {
  const { escalation } = task;
  const { limitSize, reasonCode, sendTargets, interveneTargets } = escalation;
  const isJoin = reasonCode === "join_unreachable";
  const [chosen, setChosen] = useDraft(draftKeyOf(task, "choices"), {});
  const bind = (name, otherwise = "") => ({ value: chosen[name] ?? otherwise, change: (value) => setChosen({ ...chosen, [name]: value }) });
  const operation = chosen.operation ?? firstChoice(escalation);

  // Other branches go on meanwhile, so the variables are kept fresh for as long as they can be edited.
  const isEditing = operation === "INTERVENE_EXCEPTION" && !closed;
  const instance = useLoad(() => get(path`instances/${task.processInstId}`), [isEditing], isEditing && REFRESH_MS);
  const options = (name) => ({ error: operations.error, draftKey: draftKeyOf(task, name) });
  const values = instance.value?.variables ?? {};
  const editable = Object.entries(definition.variables ?? {}).filter(([key]) => Object.hasOwn(values, key));
  const variables = useFields(Object.fromEntries(editable), { values, ...options("variables") });
  const grant = useFields(limitSize === null ? {} : { grant: { type: "number", label: t("Raise the limit by"), default: Math.max(limitSize, 1) } }, options("grant"));
  const output = useFields(isJoin ? {} : { data: { type: "any", label: t("Use this as its output") } }, options("output"));
  const { actions = [] } = activityIn(definition, task.activityId).config;

  const [targets, needsTarget, noTarget] = {
    INTERVENE_EXCEPTION: [interveneTargets, isJoin, t("Stay at this step")],
    SEND: [sendTargets, isBackwardLimit(escalation), t("Follow its routes")],
  }[operation] ?? [[]];
  const picked = bind(`${operation} target`, needsTarget ? targets[0] : "");
  const target = picked.value || undefined;
  const picker = targets.length > 0 && html`<${TargetPicker} task=${task} targets=${targets} none=${!needsTarget && noTarget} ...${picked} />`;
  const actionPicker =
    actions.length > 0 && !isJoin &&
    html`<${Picker} label=${t("Answer")} options=${[["", t("Unchanged")], ...actions.map((each) => [each, actionLabel(each)])]} ...${bind("action")} />`;
  const grants = reasonCode === "step_limit_exceeded" || (operation !== "SEND" && !target);
  const [grantView, readGrant] = grants ? [grant.view, grant.read] : [null, () => ({})];
  const [controls, readArguments] = {
    INTERVENE_EXCEPTION: [
      [html`<${Loaded} from=${instance}>${() => variables.view}<//>`, grantView, picker],
      () => ({ variables: variables.changes(), ...readGrant(), target }),
    ],
    RESUME: [grantView, readGrant],
    SEND: [[actionPicker, output.view, grantView, picker], () => ({ ...output.changes(), ...readGrant(), action: chosen.action || undefined, target })],
    TERMINATE: [],
    DELEGATE_H2H: [html`<${AssigneeField} task=${task} ...${bind("to")} />`, () => ({ to: chosen.to ?? "" })],
  }[operation];

  const [, verb, explanation] = answerWording(operation, task, target && namesIn(definition)(target));
  const offered = [...ANSWERS.filter((each) => task.availableOperations.includes(each)), ...(useIsAdmin() ? ["DELEGATE_H2H"] : [])];
  const labelOf = (key) => [variables, grant, output].map((each) => each.labelOf(key)).find((label) => label !== key) ?? key;
  return html`<div class="form">
    <div class="segments stretched" role="group" aria-label=${t("Answer")}>
      ${offered.map((each) => html`<button type="button" data-operation=${each} aria-pressed=${each === operation} onClick=${() => bind("operation").change(each)}>${answerWording(each, task)[0]}</button>`)}
    </div>
    <p class="hint explanation">${explanation}</p>
    ${controls}${operations.commentBox}
    <${Problem} error=${operations.error} labelOf=${labelOf} />
    <div class="row actions">
      <${SendButton} icon=${OPERATION_ICONS[operation]} look=${operation === "TERMINATE" ? "danger" : "primary"} disabled=${operations.busy || (isJoin && operation === "RESUME")}
        send=${() => operations.send(operation, readArguments)}>${verb}<//>
    </div>
  </div>`;
}

export function ExceptionPanel(properties) {
  const { availableOperations, assignees, processInstId } = properties.task;
  const definition = useDefinition(processInstId);
  if (!availableOperations.length) return html`<p class="hint">${t("Waiting for {names}", { names: assignees.join(", ") })}</p>`;
  return html`<${Loaded} from=${definition}>${(flow) => html`<${Answers} definition=${flow} ...${properties} />`}<//>`;
}
