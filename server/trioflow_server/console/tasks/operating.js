// What task cards and exception panels share: sending an operation, and the controls for its arguments.
import { get, path } from "../lib/api.js";
import { namesIn, useDefinition } from "../lib/definitions.js";
import { dropDrafts, useDraft } from "../lib/drafts.js";
import { useCommand, useLoad } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { html } from "../lib/view.js";
import { Button, Select } from "../ui/basics.js";
import { Field } from "../ui/fields.js";

export const OPERATION_ICONS = {
  SEND: "send",
  PAUSE: "pause",
  RESUME: "play",
  TERMINATE: "circle-stop",
  SPECIAL_SEND: "fast-forward",
  RETURN: "undo-2",
  WITHDRAW: "circle-minus",
  DELEGATE_H2H: "user-plus",
  DELEGATE_H2A: "sparkles",
  DELEGATE_H2T: "zap",
  INTERVENE_EXCEPTION: "pencil",
};

/** For a task or a run. Its operations act on its own instance, which may be a child. */
export const terminateWarning = ({ processInstId }) =>
  processInstId.includes(".")
    ? t("Cancels this sub-process, and the step that called it fails. This cannot be undone.")
    : t("Cancels the whole run. This cannot be undone.");

export const operationsUrl = (instanceId) => path`instances/${instanceId}/operations`;

export const draftKeyOf = ({ confirmId }, part) => `task ${confirmId} ${part}`;

/** `send` takes a function for the arguments, so that a field that cannot be read is shown as an error. */
export function useOperations(task, onAnswered) {
  const command = useCommand();
  const [comment, setComment] = useDraft(draftKeyOf(task, "comment"), "");

  const send = (operation, readArguments) =>
    command.perform(async (post) => {
      const closesTask = Boolean(task.escalation) || !["PAUSE", "RESUME"].includes(operation);
      const body = { operation, confirmId: closesTask ? task.confirmId : undefined, comment: comment.trim() || undefined };
      await post(operationsUrl(task.processInstId), { ...body, ...readArguments?.() });
      if (closesTask) dropDrafts(draftKeyOf(task, ""));
      onAnswered(closesTask);
    });

  const commentBox = html`<textarea class="comment" rows="1" placeholder=${t("Add a comment")} aria-label=${t("Comment")} value=${comment} onInput=${(event) => setComment(event.target.value)} />`;
  return { ...command, send, commentBox };
}

/** The second half of a double click is dropped: by then another card's button may be under the pointer. */
export const SendButton = ({ send, ...rest }) => html`<${Button} onClick=${(event) => event.detail < 2 && send()} ...${rest} />`;

export const Picker = ({ label, ...rest }) => html`<${Field} label=${label}>${(id) => html`<${Select} id=${id} ...${rest} />`}<//>`;

/** With `none`, the choice may be left to the engine. */
export function TargetPicker({ task, targets, none, ...rest }) {
  const nameOf = namesIn(useDefinition(task.processInstId).value);
  const options = targets.map((id) => [id, nameOf(id)]);
  return html`<${Picker} label=${t("Go to")} options=${none ? [["", none], ...options] : options} ...${rest} />`;
}

export const TextField = ({ label, value, change, ...rest }) =>
  html`<${Field} label=${label}>${(id) => html`<input id=${id} type="text" value=${value} onInput=${(event) => change(event.target.value)} ...${rest} />`}<//>`;

/** Any name is accepted, since a user whom a proxy signs in has no token. One that is not known gets a warning. */
export function AssigneeField({ task, value, change }) {
  const known = useLoad(() => get(path`instances/${task.processInstId}/assignees`), []);
  const listId = `assignees-${task.confirmId}`;
  const isUnknown = value.trim() && known.value && !known.value.includes(value.trim());
  return html`<${TextField} label=${t("To")} placeholder=${t("A user, or role:NAME")} list=${listId} autocomplete="off" value=${value} change=${change} />
    <datalist id=${listId}>${known.value?.map((name) => html`<option value=${name} />`)}</datalist>
    ${isUnknown && html`<p class="note" role="status">${t("Nobody is known as “{name}”. Check the spelling, or only an admin may ever see this task.", { name: value.trim() })}</p>`}`;
}
