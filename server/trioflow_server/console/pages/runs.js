// The instances that this user may see: finding them, and for an admin acting on many at once.
import { query } from "../lib/api.js";
import { count, duration, shortId } from "../lib/format.js";
import { useCommand, useFlows, useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { statusLabel } from "../lib/labels.js";
import { go, link } from "../lib/router.js";
import { useIsAdmin } from "../lib/session.js";
import { html, useState } from "../lib/view.js";
import { BatchDialog, MOST_SELECTED } from "../lists/batch-dialog.js";
import { Amount, FilterBar, Labels } from "../lists/filter-bar.js";
import { countsOf, filteredLink, readFilters, useCounts } from "../lists/filters.js";
import { useSteadyRuns } from "../lists/steady-runs.js";
import { Ago, Button, Empty, Loaded, More, PageHead, Problem, Status } from "../ui/basics.js";

const STATUSES = ["running", "paused", "completed", "failed", "terminated", "archived", "set_aside"];
const IDS_PER_COUNT = 100;

/** As in the overview, an escalated run is not also under its status, unless the filters ask for such runs. */
const hidesEscalated = ({ status, escalated, reasonCode }) => Boolean(status) && !escalated && !reasonCode;

function amountOf(filters, counts) {
  const { status } = filters;
  if (!status) return counts.total;
  return (counts.byStatus[status] ?? 0) - (hidesEscalated(filters) ? (counts.escalatedByStatus[status] ?? 0) : 0);
}

function Statuses({ filters, counts }) {
  const labelOf = (status) => (status === "paused" ? t("Waiting") : status ? statusLabel(status) : t("All"));
  const segment = (status) =>
    html`<button type="button" aria-pressed=${status === (filters.status ?? "")} onClick=${() => go(filteredLink("runs", { ...filters, status }))}>
      ${labelOf(status)} <${Amount} of=${counts && amountOf({ ...filters, status }, counts)} />
    </button>`;
  return html`<div class="segments" role="group" aria-label=${t("Status")}>${["", ...STATUSES].map(segment)}</div>`;
}

function Row({ run, name, filters, isTicked, toggle }) {
  const id = run.processInstId;
  return html`<tr data-run=${id} data-unmatched=${run.unmatched}>
    ${toggle && html`<td class="tick"><label><input type="checkbox" aria-label=${t("Select {name}", { name: `${name} ${shortId(id)}` })} checked=${isTicked} onChange=${() => toggle(id)} /></label></td>`}
    <td class="name"><a class="covering" href=${link("runs", id)}>${name}</a> <code>${shortId(id)}</code><${Labels} labels=${run.labels} section="runs" filters=${filters} /></td>
    <td class="state"><div class="row"><${Status} ...${run} /></div></td>
    <td class="starter">${run.startedBy}</td>
    <td class="started"><${Ago} at=${run.startedAt} /></td>
    <td class="lasted">${duration((run.endedAt ?? Date.now()) - run.startedAt)}</td>
  </tr>`;
}

/** How many of these runs have an open escalation for each reason. */
async function reasonsAmong(filters) {
  if (filters.escalated === "false") return {};
  const parts = [];
  for (let at = 0; at < (filters.id?.length ?? 1); at += IDS_PER_COUNT) parts.push({ ...filters, id: filters.id?.slice(at, at + IDS_PER_COUNT) });
  const reasons = {};
  for (const part of parts) {
    const { byReasonCode } = await countsOf("instances", { ...part, escalated: true });
    for (const [code, amount] of Object.entries(byReasonCode)) if ([undefined, code].includes(filters.reasonCode)) reasons[code] = (reasons[code] ?? 0) + amount;
  }
  return reasons;
}

function Toolbar({ runs, filters, total, onChanged }) {
  const { value: { items, isBehind }, selection, select } = runs;
  const [acting, setActing] = useState(null);
  const command = useCommand();
  const isAll = selection === "all";
  const size = isAll ? (total ?? 0) : selection.size;
  const scope = isAll ? t("All that match: {count}", { count: count(size) }) : t("Selected: {count}", { count: count(size) });

  const act = () =>
    command.perform(async () => {
      if (size > MOST_SELECTED) throw new Error(t("The console acts on up to {count} runs at once. Narrow the filters.", { count: count(MOST_SELECTED) }));
      const picked = isAll ? filters : { id: [...selection] };
      const flowIds = new Set(isAll ? [filters.flowId] : items.filter((run) => selection.has(run.processInstId)).map((run) => run.flowId));
      setActing({ filters: picked, scope, reasons: await reasonsAmong(picked), flowId: flowIds.size === 1 && [...flowIds][0] });
    });
  function close(hasActed) {
    setActing(null);
    if (hasActed) select(new Set());
  }
  const isSelecting = isAll || size > 0;
  return html`<div class="list-bar" data-selecting=${isSelecting}>
      <strong role="status">${isSelecting ? scope : total !== undefined && t("Runs: {count}", { count: count(total) })}</strong>
      ${isSelecting && !isAll && total > size && html`<${Button} look="quiet small" onClick=${() => select("all")}>${t("Select all {count}", { count: count(total) })}<//>`}
      ${isBehind && !isSelecting && html`<${Button} icon="repeat" look="small" onClick=${runs.catchUp}>${t("Update the list")}<//>`}
      ${isSelecting && html`<${Button} icon="x" look="quiet small" label=${t("Clear the selection")} onClick=${() => select(new Set())} />
        <${Button} look="primary small" disabled=${command.busy} onClick=${act}>${t("Act…")}<//>`}
    </div>
    <${Problem} error=${isSelecting && command.error} />
    ${acting && html`<${BatchDialog} ...${acting} onEnded=${onChanged} onClose=${close} />`}`;
}

function List({ filters, total, nameOf, recount }) {
  const runs = useSteadyRuns(filters);
  const isAdmin = useIsAdmin();
  const { selection, select } = runs;
  const isTicked = (run) => (selection === "all" ? !run.unmatched : selection.has(run.processInstId));
  const idsOf = (chosen) => new Set(chosen.map((run) => run.processInstId));
  function onChanged() {
    runs.reload();
    recount();
  }

  function table({ items }) {
    const toggle = (id) => select(idsOf(items.filter((run) => isTicked(run) !== (run.processInstId === id))));
    const allTicked = items.every(isTicked);
    return html`<${Toolbar} runs=${runs} filters=${filters} total=${total} onChanged=${onChanged} />
      <table class="panel table runs">
        <thead>
          <tr>
            ${isAdmin && html`<td class="tick"><label>
              <input type="checkbox" aria-label=${t("Select those shown")} checked=${allTicked} indeterminate=${!allTicked && items.some(isTicked)} onChange=${() => select(idsOf(allTicked ? [] : items))} />
              <span>${t("Select those shown")}</span>
            </label></td>`}
            <th>${t("Flow")}</th><th class="state">${t("Status")}</th><th class="starter">${t("Started by")}</th><th class="started">${t("Started")}</th><th class="lasted">${t("Duration")}</th>
          </tr>
        </thead>
        <tbody>
          ${items.map((run) => html`<${Row} key=${run.processInstId} run=${run} name=${nameOf(run.flowId)} filters=${filters} isTicked=${isTicked(run)} toggle=${isAdmin && toggle} />`)}
        </tbody>
      </table>`;
  }
  const none = query(filters)
    ? html`<${Empty} icon="search" title=${t("No run matches these filters")}>${filters.q && t("The search finds a part of a label, or eight characters or more of an id.")}<//>`
    : html`<${Empty} icon="activity" title=${t("No runs yet")}>${t("Start a flow, and watch it here.")}<//>`;
  return html`<${Loaded} from=${runs}>${(shown) => (shown.items.length ? table(shown) : none)}<//><${More} of=${runs} />`;
}

export function RunsPage({ search }) {
  const filters = readFilters(search);
  const listed = hidesEscalated(filters) ? { ...filters, escalated: "false" } : filters;
  const flows = useFlows();
  const counts = useCounts("instances", filters);
  const ofAnyStatus = useCounts("instances", filters.status && { ...filters, status: "" });
  useTitle(t("Runs"));
  function recount() {
    counts.reload();
    ofAnyStatus.reload();
  }
  return html`<div class="page">
    <${PageHead} title=${t("Runs")} lead=${t("Watch a run, step in, or send it back.")}>
      ${useIsAdmin() && html`<${Button} icon="layers" href=${link("batches")}>${t("Batches")}<//>`}
      <${Button} icon="play" look="primary" href=${link("flows")}>${t("Start a run")}<//>
    <//>
    <${FilterBar} section="runs" filters=${filters} counts=${counts.value} flows=${flows}>
      <${Statuses} filters=${filters} counts=${(filters.status ? ofAnyStatus : counts).value} />
    <//>
    <${List} key=${query(filters)} filters=${listed} total=${counts.value && amountOf(filters, counts.value)} nameOf=${flows.nameOf} recount=${recount} />
  </div>`;
}
