// What is live now, by flow, reason and step. Each figure is the count of the list that it links to.
import { get, path } from "../lib/api.js";
import { activityIn, namesIn } from "../lib/definitions.js";
import { count } from "../lib/format.js";
import { useFlows, useLoad, useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { link } from "../lib/router.js";
import { html, useRef } from "../lib/view.js";
import { reasonName } from "../lists/filter-bar.js";
import { countingPace, countsOf, filteredLink, ranked } from "../lists/filters.js";
import { Button, Empty, Icon, Loaded, PageHead, Problem, Windowed } from "../ui/basics.js";
import { Graph } from "../ui/graph.js";

const FLOWS_DRAWN = 6;
const TONES = { escalated: "failed", paused: "paused", executing: "running" };
const WAITING_TYPES = ["HUMAN", "AGENT_EVENT"];

/** A run that has not ended is in exactly one of these. */
const states = () => [
  { name: "running", filters: { status: "running", escalated: "false" }, tone: "running", icon: "activity", label: t("Running"), hint: t("At work, or waiting for a signal or a time") },
  { name: "waiting", filters: { status: "paused", escalated: "false" }, tone: "paused", icon: "clock", label: t("Waiting"), hint: t("For a person, or paused") },
  { name: "escalated", filters: { escalated: "true" }, tone: "failed", icon: "triangle-alert", label: t("Escalated"), hint: t("Stopped until someone steps in") },
  { name: "aside", filters: { status: "set_aside", escalated: "false" }, tone: "failed", icon: "circle-minus", label: t("Set aside"), hint: t("The server cannot go on with them"), isRare: true },
];

const sum = (amounts) => amounts.reduce((total, amount) => total + amount, 0);
const paceOf = (counted) => countingPace(2 * sum((counted ?? []).map(({ counts }) => counts.total)));
const countEach = (some, filters) => Promise.all(some.map(async (state) => ({ name: state.name, counts: await countsOf("instances", { ...state.filters, ...filters }) })));

const Figure = ({ filters, amount, tone, children }) =>
  html`<a class="figure" data-tone=${amount ? tone : "none"} href=${filteredLink("runs", filters)}>${children}<b>${count(amount)}</b></a>`;

const Breakdown = ({ title, children }) => children.length > 0 && html`<section class="breakdown"><h3>${title}</h3>${children}</section>`;

const reasonFigures = (counts, filters) =>
  ranked(counts?.byReasonCode).map(
    ([reasonCode, amount]) => html`<${Figure} filters=${{ ...filters, escalated: "true", reasonCode }} amount=${amount} tone="failed"><span>${reasonName(reasonCode)}</span><//>`,
  );

function FlowPanel({ flowId, name, isDeployed, live }) {
  const definition = useLoad(async () => (isDeployed ? (await get(path`flows/${flowId}`)).definition : null), [isDeployed]);
  const loaded = useLoad(() => countEach(live, { flowId }), [live.map((state) => state.name).join()], paceOf);
  const counted = loaded.value ?? [];
  const countsIn = (state) => counted.find((each) => each.name === state)?.counts;
  const escalated = countsIn("escalated");

  const atStep = new Map();
  for (const { counts } of counted) for (const [id, amount] of Object.entries(counts.byActivity)) atStep.set(id, (atStep.get(id) ?? 0) + amount);
  function stateOf(id) {
    if (Object.hasOwn(escalated?.escalatedByActivity ?? {}, id)) return "escalated";
    const waits = WAITING_TYPES.includes(activityIn(definition.value, id)?.type) || Object.hasOwn(countsIn("waiting")?.byActivity ?? {}, id);
    return waits ? "paused" : "executing";
  }
  const markOf = (id) => (atStep.has(id) ? { state: stateOf(id), text: count(atStep.get(id)), href: filteredLink("runs", { flowId, activity: id }) } : null);
  const isElsewhere = (id) => definition.value && !activityIn(definition.value, id);
  const steps = ranked(Object.fromEntries(atStep)).map(
    ([activity, amount]) => html`<${Figure} filters=${{ flowId, activity }} amount=${amount} tone=${TONES[stateOf(activity)]}>
      <span>${namesIn(definition.value)(activity)} ${isElsewhere(activity) && html`<small>${t("in a sub-process or an older version")}</small>`}</span>
    <//>`,
  );
  return html`<section class="panel flow-state" data-flow=${flowId} aria-label=${name}>
    <div class="padded">
      <h2>${isDeployed ? html`<a href=${link("flows", flowId)}>${name}</a>` : name}</h2>
      <${Problem} error=${loaded.error ?? definition.error} />
      <${Breakdown} title=${t("Where its runs are")} children=${steps} />
      <${Breakdown} title=${t("Escalated, by reason")} children=${reasonFigures(escalated, { flowId })} />
      ${loaded.value && !steps.length && html`<p class="hint">${t("None of its runs is at a step.")}</p>`}
    </div>
    ${definition.value && html`<${Graph} definition=${definition.value} markOf=${markOf} />`}
  </section>`;
}

function Overview({ counted, flows }) {
  const all = states().map((state, index) => ({ ...state, counts: counted[index].counts }));
  const shown = all.filter(({ isRare, counts }) => !isRare || counts.total);
  const amountIn = ({ counts }, flowId) => (Object.hasOwn(counts.byFlow, flowId) ? counts.byFlow[flowId] : 0);
  // Those in trouble come first. A flow then keeps its place, however the figures change.
  const order = useRef(new Set()).current;
  for (const { counts } of all.toReversed()) for (const [flowId] of ranked(counts.byFlow)) order.add(flowId);
  const flowIds = [...order].filter((flowId) => all.some((state) => amountIn(state, flowId)));
  const total = ({ name, filters, counts, tone, icon, label, hint }) =>
    html`<div class="panel total" data-total=${name} data-tone=${tone}>
      <span class="tile"><${Icon} name=${icon} /></span>
      <${Figure} filters=${filters} amount=${counts.total} tone=${tone}><span>${label}</span><//>
      <small>${hint}</small>
    </div>`;
  const row = (flowId) =>
    html`<tr key=${flowId}>
      <th scope="row">${flows.nameOf(flowId)}</th>
      ${shown.map((state) => html`<td><${Figure} filters=${{ flowId, ...state.filters }} amount=${amountIn(state, flowId)} tone=${state.tone} /></td>`)}
    </tr>`;
  const panel = (flowId) =>
    html`<${FlowPanel} key=${flowId} flowId=${flowId} name=${flows.nameOf(flowId)} isDeployed=${flows.value?.some((flow) => flow.flowId === flowId)}
      live=${all.filter((state) => amountIn(state, flowId))} />`;
  const reasons = reasonFigures(all.find(({ name }) => name === "escalated").counts);
  return html`<div class="totals">${shown.map(total)}</div>
    ${flowIds.length
      ? html`<div class="summaries">
            <table class="panel by-flow">
              <thead><tr><th>${t("Flow")}</th>${shown.map(({ label }) => html`<th>${label}</th>`)}</tr></thead>
              <tbody>${flowIds.map(row)}</tbody>
            </table>
            ${reasons.length > 0 && html`<section class="panel padded breakdown"><h2>${t("Escalated, by reason")}</h2>${reasons}</section>`}
          </div>
          <${Windowed} items=${flowIds} size=${FLOWS_DRAWN}>${panel}<//>`
      : html`<${Empty} icon="circle-check" title=${t("Nothing is under way")}>${t("Start a flow, and watch it here.")}<//>`}`;
}

export function OverviewPage() {
  const flows = useFlows();
  const loaded = useLoad(() => countEach(states()), [], paceOf);
  useTitle(t("Overview"));
  return html`<div class="page">
    <${PageHead} title=${t("Overview")} lead=${t("The runs that have not ended. Each figure opens its list.")}>
      <${Button} icon="play" look="primary" href=${link("flows")}>${t("Start a run")}<//>
    <//>
    <${Loaded} from=${loaded}>${(counted) => html`<${Overview} counted=${counted} flows=${flows} />`}<//>
  </div>`;
}
