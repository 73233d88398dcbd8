// What can be done to a run apart from its open tasks.
import { path } from "../lib/api.js";
import { useCommand } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { operationLabel } from "../lib/labels.js";
import { link } from "../lib/router.js";
import { useIsAdmin } from "../lib/session.js";
import { html, useState } from "../lib/view.js";
import { OPERATION_ICONS, operationsUrl, SendButton, terminateWarning, TextField } from "../tasks/operating.js";
import { Button, Dialog, Form, Icon, Problem } from "../ui/basics.js";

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

/** A pause that holds this run or a part of it, whether it was put on the run, on an ancestor or on a child. */
export function Pause({ run, pause: { processInstId, flowId, by, canResume }, onDone }) {
  const command = useCommand();
  const isOwn = processInstId === run.processInstId;
  const isChild = processInstId?.startsWith(`${run.processInstId}.`);
  const resume = () => command.perform((post) => post(operationsUrl(processInstId), { operation: "RESUME" }).then(onDone));
  const who = isOwn ? t("{by} paused this run.", { by }) : isChild ? t("{by} paused the sub-process {flowId}.", { by, flowId }) : t("{by} paused the run that this one is part of.", { by });
  return html`<section class="panel recallable" data-section="pause">
    <${Icon} name="pause" />
    <span><strong>${who}</strong> ${t("Work under way finishes, and nothing new starts.")} ${!canResume && t("{by} or an admin can resume it.", { by })}</span>
    ${!isOwn && processInstId && html`<${Button} look="quiet small" href=${link("runs", processInstId)}>${t("Open it")}<//>`}
    ${!isOwn && canResume && html`<${SendButton} icon="play" look="small" disabled=${command.busy} send=${resume}>${operationLabel("RESUME")}<//>`}
    <${Problem} error=${command.error} />
  </section>`;
}
