// One operation on many runs: choose it, preview it, and apply it to exactly the targets that passed the preview.
import { get, path, request } from "../lib/api.js";
import { count } from "../lib/format.js";
import { useCommand } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { operationLabel } from "../lib/labels.js";
import { link } from "../lib/router.js";
import { html, useState } from "../lib/view.js";
import { Picker, SendButton, TextField } from "../tasks/operating.js";
import { Button, Dialog, Form, Problem } from "../ui/basics.js";
import { useFields } from "../ui/fields.js";
import { BatchProgress, Refusals } from "./batch-report.js";
import { reasonName } from "./filter-bar.js";
import { asJson, ranked } from "./filters.js";

/** The targets go back to the server in one request, and the preview must answer before a proxy gives up. */
export const MOST_SELECTED = 10_000;

const actions = () => ({
  retry: { operation: "RESUME", onEscalations: true, label: t("Retry escalations"), hint: t("Tries again what stopped each run. A limit that was reached is raised.") },
  edit: { operation: "INTERVENE_EXCEPTION", onEscalations: true, label: t("Edit variables and retry"), hint: t("Sets these variables in each run, and tries again what stopped it.") },
  pause: { operation: "PAUSE", label: operationLabel("PAUSE"), hint: t("Work under way finishes, and nothing new starts.") },
  resume: { operation: "RESUME", label: t("Resume after a pause"), hint: t("Ends a pause. It answers no task and no escalation.") },
  migrate: { operation: "MIGRATE", label: t("Migrate to the latest version"), hint: t("Finished steps stay. A waiting step that has changed starts again.") },
  terminate: { operation: "TERMINATE", label: operationLabel("TERMINATE"), hint: t("Cancels each run. This cannot be undone.") },
  archive: { operation: "ARCHIVE", label: t("Archive"), hint: t("Only a run that has ended can be archived.") },
});

const dangerOf = (reasonCode) =>
  ({
    outcome_unknown: t("Makes the call again. If the first one took effect, it may take effect twice."),
    repeated_effect: t("Makes this call as well. The earlier one is not reversed."),
  })[reasonCode];

function Preview({ preview: { report, key, filter, operation }, action, command, batch, onStarted }) {
  const { targets, refusals, refused } = report;
  const apply = () => command.perform(async () => onStarted(await request("POST", "batches", { filter, operation, targets }, { "Idempotency-Key": key })));
  const amounts = { count: count(targets.length), refused: count(refused), action: action.label };
  return html`<section class="batch-report" data-batch="preview">
    <h3>${t("Preview")}</h3>
    <p role="status">
      ${action.onEscalations ? t("Escalations to answer: {count}.", amounts) : t("Runs to change: {count}.", amounts)}${" "}
      ${refused > 0 && t("Refused, and so left out: {refused}.", amounts)} ${!batch && t("Nothing has changed yet.")}
    </p>
    <${Refusals} refusals=${refusals} />
    <${Problem} error=${command.error} />
    <${SendButton} look=${operation.operation === "TERMINATE" ? "danger" : "primary"} disabled=${command.busy || Boolean(batch) || !targets.length} send=${apply}>
      ${t("{action} ({count})", amounts)}
    <//>
  </section>`;
}

/**
 * `filters` pick the runs, and `scope` says so in words. `reasons` counts their open escalations by reason:
 * one reason is answered at a time, since a retry that is harmless for one may pay twice for another.
 */
export function BatchDialog({ filters, scope, reasons, flowId, onEnded, onClose }) {
  const offers = {
    retry: ranked(reasons).length > 0,
    edit: ranked(reasons).length > 0,
    // With these filters the server takes RESUME for an answer to the escalations.
    resume: filters.escalated !== "true" && !filters.reasonCode,
    migrate: Boolean(flowId),
  };
  const offered = Object.entries(actions()).filter(([name]) => offers[name] ?? true);
  const [chosen, setChosen] = useState({ name: offered[0][0], reasonCode: ranked(reasons)[0]?.[0], comment: "" });
  const [previewed, setPreviewed] = useState(null);
  const [batch, setBatch] = useState(null);
  const command = useCommand();
  const applying = useCommand();
  const fields = useFields({ variables: { type: "object", label: t("Variables") } }, { error: command.error });
  const changer = (name) => (value) => {
    setChosen({ ...chosen, [name]: value });
    setPreviewed(null);
  };
  const bind = (name) => ({ value: chosen[name], change: changer(name) });
  const action = actions()[chosen.name];
  const takesComment = !["migrate", "archive"].includes(chosen.name);

  const preview = () =>
    command.perform(async () => {
      setPreviewed(null);
      const operation = { operation: action.operation, comment: (takesComment && chosen.comment.trim()) || undefined, ...(chosen.name === "edit" ? fields.read() : chosen.name === "migrate" && fields.changes()) };
      const filter = chosen.name === "migrate" ? { flowId } : {};
      if (filter.flowId) operation.version = (await get(path`flows/${flowId}/versions`)).find(({ latest }) => latest)?.version;
      // The server takes no empty filter, and every run started after the time 0.
      const matching = { startedAfter: 0, ...asJson(filters), ...filter, ...(action.onEscalations && { escalated: true, reasonCode: chosen.reasonCode }) };
      const report = await request("POST", "batches", { filter: matching, operation, dryRun: true });
      setPreviewed({ report, filter, operation, key: crypto.getRandomValues(new Uint32Array(4)).join("-") });
    });

  const danger = action.onEscalations && dangerOf(chosen.reasonCode);
  return html`<${Dialog} title=${t("Act on many runs")} onClose=${() => onClose(Boolean(batch))}>
    <p class="batch-scope">${scope}</p>
    <${Form} onSubmit=${preview}>
      <fieldset class="form" disabled=${command.busy || applying.busy || Boolean(batch)}>
        <${Picker} label=${t("Operation")} options=${offered.map(([name, { label }]) => [name, label])} ...${bind("name")} />
        <p class="hint">${action.hint}</p>
        ${action.onEscalations && html`<${Picker} label=${t("Reason")} options=${ranked(reasons).map(([code, amount]) => [code, `${reasonName(code)} (${count(amount)})`])} ...${bind("reasonCode")} />`}
        ${danger && html`<p class="note">${danger}</p>`}
        ${["edit", "migrate"].includes(chosen.name) && html`<div onInput=${() => setPreviewed(null)}>${fields.view}</div>`}
        ${chosen.name === "migrate" && html`<p class="hint">${t("Values for new variables, as JSON. A value can be a template over the old ones.")}</p>`}
        ${takesComment && html`<${TextField} label=${t("Comment")} ...${bind("comment")} />`}
        <${Button} type="submit" look=${previewed ? "" : "primary"}>${command.busy ? t("Loading…") : t("Preview")}<//>
      </fieldset>
      <${Problem} error=${command.error} labelOf=${fields.labelOf} />
    <//>
    ${previewed && html`<${Preview} key=${previewed.key} preview=${previewed} action=${action} command=${applying} batch=${batch} onStarted=${setBatch} />`}
    ${batch && html`<${BatchProgress} id=${batch.id} onEnded=${onEnded} />
      <a href=${link("batches", batch.id)}>${t("Open its report")}</a>`}
  <//>`;
}
