// The instances that this user may see. The filters are in the address, so a view can be bookmarked.
import { query } from "../lib/api.js";
import { duration, shortId } from "../lib/format.js";
import { useFlows, usePages, useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { statusLabel } from "../lib/labels.js";
import { go, link } from "../lib/router.js";
import { html } from "../lib/view.js";
import { Ago, Button, Empty, Loaded, More, PageHead, Select, Status } from "../ui/basics.js";

const STATUSES = ["running", "paused", "completed", "failed", "terminated", "archived", "set_aside"];
const REFRESH_MS = 3000;

const Table = ({ runs, nameOf }) =>
  html`<table class="panel table">
    <thead>
      <tr><th>${t("Flow")}</th><th>${t("Status")}</th><th>${t("Started by")}</th><th>${t("Started")}</th><th>${t("Duration")}</th></tr>
    </thead>
    <tbody>
      ${runs.map(
        (run) => html`<tr key=${run.processInstId}>
          <td><a class="covering" href=${link("runs", run.processInstId)}>${nameOf(run.flowId)}</a> <code>${shortId(run.processInstId)}</code></td>
          <td><${Status} ...${run} /></td>
          <td>${run.startedBy}</td>
          <td><${Ago} at=${run.startedAt} /></td>
          <td>${duration((run.endedAt ?? Date.now()) - run.startedAt)}</td>
        </tr>`,
      )}
    </tbody>
  </table>`;

export function RunsPage({ filters: { status = "", flowId = "" } }) {
  const flows = useFlows();
  const runs = usePages("instances", { status, flowId }, REFRESH_MS);
  useTitle(t("Runs"));
  const filter = (changed) => go(link("runs") + query({ status, flowId, ...changed }));
  const flowOptions = [["", t("All flows")], ...(flows.value ?? []).map((flow) => [flow.flowId, flows.nameOf(flow.flowId)])];
  const none =
    status || flowId
      ? html`<${Empty} icon="search" title=${t("No run matches these filters")} />`
      : html`<${Empty} icon="activity" title=${t("No runs yet")}>${t("Start a flow, and watch it here.")}<//>`;
  return html`<div class="page">
    <${PageHead} title=${t("Runs")} lead=${t("Watch a run, step in, or send it back.")}>
      <${Button} icon="play" look="primary" href=${link("flows")}>${t("Start a run")}<//>
    <//>
    <div class="filters">
      <div class="segments" role="group" aria-label=${t("Status")}>
        ${["", ...STATUSES].map(
          (each) => html`<button type="button" aria-pressed=${each === status} onClick=${() => filter({ status: each })}>${each ? statusLabel(each) : t("All")}</button>`,
        )}
      </div>
      <${Select} aria-label=${t("Flow")} options=${flowOptions} value=${flowId} change=${(chosen) => filter({ flowId: chosen })} />
    </div>
    <${Loaded} from=${runs}>${({ items }) => (items.length ? html`<${Table} runs=${items} nameOf=${flows.nameOf} />` : none)}<//>
    <${More} of=${runs} />
  </div>`;
}
