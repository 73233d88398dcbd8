// What can be done to a run apart from its open tasks.
import { path } from "../lib/api.js";
import { useCommand } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { operationLabel } from "../lib/labels.js";
import { useIsAdmin } from "../lib/session.js";
import { html, useState } from "../lib/view.js";
import { OPERATION_ICONS, operationsUrl, SendButton, terminateWarning, TextField } from "../tasks/operating.js";
import { Button, Dialog, Form, Icon, Problem } from "../ui/basics.js";
import { useFields } from "../ui/fields.js";

function Terminating({ run, onClose }) {
  const command = useCommand();
  const [comment, setComment] = useState("");
  const terminate = () =>
    command.perform((post) => post(operationsUrl(run.processInstId), { operation: "TERMINATE", comment: comment.trim() || undefined }).then(onClose));
  return html`<${Dialog} title=${t("Terminate this run?")} onClose=${onClose}>
    <${Form} onSubmit=${terminate}>
      <p class="hint">${terminateWarning(run)}</p>
      <${TextField} label=${t("Comment")} value=${comment} change=${setComment} />
      <${Problem} error=${command.error} />
      <${Button} type="submit" look="danger" disabled=${command.busy}>${operationLabel("TERMINATE")}<//>
    <//>
  <//>`;
}

export function RunControls({ run, onDone }) {
  const command = useCommand();
  const [terminating, setTerminating] = useState(false);
  const send = (url, body) => command.perform((post) => post(url, body).then(onDone));
  const canArchive = useIsAdmin() && run.endedAt && !run.parentInstId && run.status !== "archived" && run.reasonCode !== "set_aside";
  const button = (operation) =>
    html`<${SendButton} icon=${OPERATION_ICONS[operation]} disabled=${command.busy}
      send=${() => (operation === "TERMINATE" ? setTerminating(true) : send(operationsUrl(run.processInstId), { operation }))}>
      ${operationLabel(operation)}
    <//>`;
  return html`<${Problem} error=${command.error} />
    ${run.availableOperations.map(button)}
    ${canArchive && html`<${SendButton} icon="archive" send=${() => send(path`instances/${run.processInstId}/archive`)}>${t("Archive")}<//>`}
    ${terminating && html`<${Terminating} run=${run} onClose=${() => setTerminating(false)} />`}`;
}

export function Recallable({ run, task: { confirmId, activityName }, onDone }) {
  const command = useCommand();
  const recall = () => command.perform((post) => post(operationsUrl(run.processInstId), { operation: "WITHDRAW", confirmId, recall: true }).then(onDone));
  return html`<section class="panel recallable">
    <${Icon} name="circle-check" /><span>${t("Sent: {name}", { name: activityName })}</span>
    <${SendButton} icon="undo-2" look="small" disabled=${command.busy} send=${recall}>${t("Recall")}<//>
    <${Problem} error=${command.error} />
  </section>`;
}

function Signalling({ event: { event: name, processInstId }, onClose }) {
  const command = useCommand();
  const fields = useFields({ payload: { type: "any", label: t("Payload") } });
  const send = () => command.perform((post) => post("signals", { name, processInstId, ...fields.read() }).then(onClose));
  return html`<${Dialog} title=${t("Send the signal {name}", { name })} onClose=${onClose}>
    <${Form} onSubmit=${send}>
      ${fields.view}
      <${Problem} error=${command.error} />
      <${Button} type="submit" icon="send" look="primary" disabled=${command.busy}>${operationLabel("SEND")}<//>
    <//>
  <//>`;
}

/** `event` is the `flow_hook` that registered the subscription. */
export function SignalButton({ event }) {
  const [open, setOpen] = useState(false);
  return html`<${Button} icon="send" look="small" onClick=${() => setOpen(true)}>${t("Send signal")}<//>
    ${open && html`<${Signalling} event=${event} onClose=${() => setOpen(false)} />`}`;
}
