// The controls of a task: its form, its actions, and exactly the other operations that the engine offers.
import { activityIn, useDefinition } from "../lib/definitions.js";
import { useDraft } from "../lib/drafts.js";
import { t } from "../lib/i18n.js";
import { actionLabel, operationLabel } from "../lib/labels.js";
import { html } from "../lib/view.js";
import { Button, Problem } from "../ui/basics.js";
import { declarationsFor } from "../ui/field-types.js";
import { useFields } from "../ui/fields.js";
import { Value } from "../ui/value.js";
import { Part } from "./cause.js";
import { AssigneeField, draftKeyOf, OPERATION_ICONS, Picker, SendButton, TargetPicker, terminateWarning, TextField } from "./operating.js";
import { EarlierArguments } from "./repeated-call.js";

const AT_ONCE = ["PAUSE", "RESUME"];
const ON_THE_RUN = [...AT_ONCE, "TERMINATE"];

const explanation = (operation, task) =>
  ({
    SPECIAL_SEND: t("Completes this task and skips the steps before the one you pick."),
    RETURN: t("The step you pick runs again, with everything that followed from it."),
    WITHDRAW: t("Ends this branch. The others go on."),
    DELEGATE_H2H: t("The task leaves your inbox for theirs."),
    DELEGATE_H2A: t("A model answers in your place. If it fails, the task comes back."),
    DELEGATE_H2T: t("A skill answers in your place. If it fails, the task comes back."),
    TERMINATE: terminateWarning(task),
  })[operation];

/** Asks for the arguments of an operation other than SEND, or just for confirmation. */
function OtherOperation({ task, operation, operations, readData, labelOf, onCancel }) {
  const { specialTargets = [], actions } = task.config;
  const definition = useDefinition(task.processInstId);
  const [chosen, setChosen] = useDraft(draftKeyOf(task, operation), {});
  const targets = operation === "RETURN" ? task.returnTargets : specialTargets;
  const nearestPerson = operation === "RETURN" ? targets.findLast((id) => activityIn(definition.value, id)?.type === "HUMAN") : undefined;
  const values = { target: nearestPerson ?? targets.at(-1), action: actions[0], to: "", instruction: "", ...chosen };
  const bind = (name) => ({ value: values[name], change: (value) => setChosen({ ...chosen, [name]: value }) });
  const { target, action, to, instruction } = values;

  const picker = html`<${TargetPicker} task=${task} targets=${targets} ...${bind("target")} />`;
  const actionPicker = actions.length > 1 && html`<${Picker} label=${t("Answer")} options=${actions.map((each) => [each, actionLabel(each)])} ...${bind("action")} />`;
  const [controls, readArguments] = {
    RETURN: [picker, () => ({ target })],
    SPECIAL_SEND: [[picker, actionPicker], () => ({ target, action, data: readData(action) })],
    DELEGATE_H2H: [html`<${AssigneeField} task=${task} ...${bind("to")} />`, () => ({ to })],
    DELEGATE_H2A: [html`<${TextField} label=${t("Instruction")} ...${bind("instruction")} />`, () => ({ instruction: instruction || undefined })],
  }[operation] ?? [];

  return html`<div class="other-operation form">
    <p class="hint">${explanation(operation, task)}</p>
    ${controls}${operations.commentBox}
    <${Problem} error=${operations.error ?? definition.error} labelOf=${labelOf} />
    <div class="row">
      <${SendButton} icon=${OPERATION_ICONS[operation]} look=${operation === "TERMINATE" ? "danger" : "primary"} disabled=${operations.busy || !definition.value} send=${() => operations.send(operation, readArguments)}>
        ${operationLabel(operation)}
      <//>
      <${Button} look="quiet" onClick=${onCancel}>${t("Cancel")}<//>
    </div>
  </div>`;
}

export function Answering({ task, operations }) {
  const { config, availableOperations } = task;
  const fields = useFields(config.toolName ? declarationsFor(config.arguments) : config.fields, {
    values: config.arguments,
    error: operations.error,
    draftKey: draftKeyOf(task, "fields"),
  });
  const readData = (action) => {
    if (config.toolName) return action === "approve" ? fields.changes() : undefined;
    return fields.read({ checksRequired: !config.actionsWithoutData?.includes(action) });
  };
  const [other, setOther] = useDraft(draftKeyOf(task, "other"), null);
  const canSend = availableOperations.includes("SEND");
  const others = availableOperations.filter((operation) => operation !== "SEND").sort((a, b) => ON_THE_RUN.includes(a) - ON_THE_RUN.includes(b));
  const isAsking = others.includes(other);

  const actionButton = (action, index) =>
    html`<${SendButton} look=${index ? "" : "primary"} data-operation="SEND" disabled=${operations.busy} send=${() => operations.send("SEND", () => ({ action, data: readData(action) }))}>
      ${action ? actionLabel(action) : operationLabel("SEND")}
    <//>`;
  const otherButton = (operation) =>
    html`<${SendButton} icon=${OPERATION_ICONS[operation]} look="quiet small" data-operation=${operation} aria-expanded=${AT_ONCE.includes(operation) ? undefined : operation === other}
      send=${() => (AT_ONCE.includes(operation) ? operations.send(operation) : setOther(operation === other ? null : operation))}>
      ${operationLabel(operation)}
    <//>`;

  return html`<div class="form">
    ${config.earlierArguments && html`<${EarlierArguments} value=${config.earlierArguments} />`}
    ${config.conditionError && html`<p class="note">${t("You are asked because the rule for approval could not be checked: {cause}", { cause: config.conditionError })}</p>`}
    ${config.boundArguments && html`<${Part} name="bound" title=${t("Set by the flow")}><${Value} value=${config.boundArguments} /><//>`}
    ${canSend ? fields.view : config.toolName && html`<${Value} value=${config.arguments} />`}
    ${!canSend && html`<p class="hint">${t("Waiting for {names}", { names: task.assignees.join(", ") })}</p>`}
    ${!isAsking && canSend && operations.commentBox}
    ${!isAsking && html`<${Problem} error=${operations.error} labelOf=${fields.labelOf} />`}
    ${!isAsking && canSend && html`<div class="row actions">${(config.actions.length ? config.actions : [undefined]).map(actionButton)}</div>`}
    ${isAsking && html`<${OtherOperation} key=${other} task=${task} operation=${other} operations=${operations} readData=${readData} labelOf=${fields.labelOf} onCancel=${() => setOther(null)} />`}
    ${others.length > 0 && html`<footer>${others.map(otherButton)}</footer>`}
  </div>`;
}
