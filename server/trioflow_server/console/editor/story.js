// A finding's story, played on the graph one step at a time.
import { activitiesOf, activityIn, namesIn } from "../lib/definitions.js";
import { t } from "../lib/i18n.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../lib/view.js";
import { moveKey } from "../run/transcript.js";
import { Button } from "../ui/basics.js";
import { Graph } from "../ui/graph.js";
import { findingTitle, stepSentence } from "./wording.js";

const STEP_MS = 1200;

/** A story calls a child flow's activity `FLOW.ID`, and either part may have dots of its own. */
function placeOf(label, { flowId: root, definitions }) {
  const isIn = (flowId) => label.startsWith(`${flowId}.`) && activityIn(definitions[flowId], label.slice(flowId.length + 1));
  const child = !activityIn(definitions[root], label) && Object.keys(definitions).find(isIn);
  return child ? { flowId: child, id: label.slice(child.length + 1) } : { flowId: root, id: label };
}

/** The flow that the last of these steps is in, and its state in the shape that `Graph` reads from a transcript. */
function pictureOf(steps, finding, report) {
  const isOver = steps.length === finding.trace.length;
  const latest = steps.at(-1)?.activityId;
  const flowId = isOver ? finding.flowId : latest ? placeOf(latest, report).flowId : report.flowId;
  const activities = activitiesOf(report.definitions[flowId]);
  const own = (label) => (label && placeOf(label, report).flowId === flowId ? placeOf(label, report).id : null);
  const [states, moves] = [new Map(), new Map()];
  let focus = null;
  for (const step of steps.slice(Math.max(steps.findLastIndex((each) => each.do === "start"), 0))) {
    const acting = own(step.activityId);
    const routes = step.path.map((route) => route.map(own)).filter(([from]) => from);
    const jump = acting && ["RETURN", "SPECIAL_SEND"].includes(step.name) && activities.has(step.target) && step.target;
    const left = new Set(routes.map(([from]) => from));
    for (const [from, to] of routes) moves.set(moveKey(from, to), { from, to, action: "FORWARD" });
    if (jump) moves.set(moveKey(acting, jump), { from: acting, to: jump, action: step.name });
    for (const id of left) states.set(id, "completed");
    if (acting && step.do === "fail") states.set(acting, "failed");
    else if (jump) states.set(acting, "completed");
    else if (acting && ["WITHDRAW", "TERMINATE"].includes(step.name)) states.set(acting, "cancelled");
    focus = acting ?? focus;
    // A loop can lead back to the activity that this very step has left.
    for (const id of [jump, ...routes.map(([, to]) => to)].filter((id) => id && (!left.has(id) || id === acting))) {
      states.set((focus = id), activities.get(id).type === "END" ? "completed" : "executing");
    }
  }
  if (isOver && finding.activityId) states.set((focus = finding.activityId), finding.severity === "error" ? "escalated" : "paused");
  const stepsOf = new Map([...states].map(([id, state]) => [id, [{ stateAs: () => state }]]));
  return { flowId, instance: { stepsOf, moves, predicted: new Set(), expects: () => false, lastStep: { activityId: focus } } };
}

function valueOf({ value, do: kind }) {
  const shown = kind === "reply" ? (value.data ?? value.text) : value;
  const text = JSON.stringify(shown ?? (kind === "succeed" ? null : {}));
  return text !== "{}" && html`<code>${text}</code>`;
}

export function Story({ finding, report, onClose }) {
  const { trace } = finding;
  const [taken, setTaken] = useState(Math.min(1, trace.length));
  const [playing, setPlaying] = useState(false);
  const element = useRef(null);
  const isOver = taken === trace.length;
  useLayoutEffect(() => element.current.focus(), []);
  useEffect(() => {
    if (!playing) return;
    if (isOver) return setPlaying(false);
    const timer = setTimeout(() => setTaken(taken + 1), STEP_MS);
    return () => clearTimeout(timer);
  }, [playing, taken]);
  useEffect(() => element.current.querySelector('[aria-current="step"]')?.scrollIntoView({ block: "nearest" }), [taken]);

  function show(count) {
    setPlaying(false);
    setTaken(Math.max(1, Math.min(count, trace.length)));
  }
  function play() {
    if (isOver) setTaken(1);
    setPlaying(!playing);
  }
  function nameOf(label) {
    const { flowId, id } = placeOf(label, report);
    return namesIn(report.definitions[flowId])(id);
  }
  const { flowId, instance } = pictureOf(trace.slice(0, taken), finding, report);
  const definition = report.definitions[flowId];
  return html`<${Graph} key=${flowId} definition=${definition} instance=${instance} />
    <section class="story" ref=${element} tabindex="-1" aria-label=${t("Story")} data-tone=${finding.severity === "error" ? "failed" : "paused"}
      onKeyDown=${({ key }) => key === "Escape" && onClose()}>
      <header>
        <h2>${findingTitle(finding)}</h2>
        ${flowId !== report.flowId && html`<span class="tag">${definition.name ?? flowId}</span>`}
        <${Button} icon="x" look="quiet small" label=${t("Close")} onClick=${onClose} />
      </header>
      <div class="story-steps" tabindex="0">
        <p class="text">${finding.message}</p>
        <ol>
          ${trace.map(
            (step, index) => html`<li><button type="button" aria-current=${index + 1 === taken ? "step" : undefined} onClick=${() => show(index + 1)}>
              <b>${index + 1}</b><span>${stepSentence(step, nameOf)} ${valueOf(step)}</span>
            </button></li>`,
          )}
        </ol>
      </div>
      ${trace.length > 1 &&
      html`<footer class="row">
        <${Button} icon=${playing ? "pause" : "play"} look="small" onClick=${play}>${playing ? t("Pause") : t("Play")}<//>
        <${Button} look="small" disabled=${taken === 1} onClick=${() => show(taken - 1)}>${t("Previous")}<//>
        <${Button} look="small" disabled=${isOver} onClick=${() => show(taken + 1)}>${t("Next")}<//>
        <small role="status">${t("Step {number} of {count}", { number: taken, count: trace.length })}</small>
      </footer>`}
    </section>`;
}
