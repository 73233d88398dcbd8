// A flow's graph. Given an `instance` of a transcript, it shows that run's state, plan and routes.
// Given `markOf`, an activity that it marks has that `state`, shows its `text` and links to its `href`.
import { activitiesOf, describe, isTerminal } from "../lib/definitions.js";
import { t } from "../lib/i18n.js";
import { stateLabel } from "../lib/labels.js";
import { html, useEffect, useErrorBoundary, useLayoutEffect, useMemo, useRef, useState } from "../lib/view.js";
import { moveKey } from "../run/transcript.js";
import { Button, Empty, Icon, Problem } from "./basics.js";
import { arcBetween, layOut } from "./graph-layout.js";

const MOST_ACTIVITIES = 300;
const SMALLEST_FITTED_ZOOM = 0.62;
const ARROWS = ["idle", "predicted", "taken", "moved"];
const STATE_ICONS = { completed: "check", failed: "x", escalated: "triangle-alert", executing: "loader-circle", paused: "clock", held: "pause", retrying: "repeat" };

const box = ({ x, y, width, height }) => ({
  left: `${x - width / 2}px`,
  top: `${y - height / 2}px`,
  width: `${width}px`,
  height: `${height}px`,
});

function Node({ node, instance, mark, selected, onSelect }) {
  const { activity } = node;
  const steps = instance?.stepsOf.get(activity.id) ?? [];
  const step = steps.findLast((each) => each.isLive) ?? steps.at(-1);
  const state = mark?.state ?? step?.stateAs(activity) ?? (instance?.kept?.has(activity.id) ? "completed" : instance?.expects(activity.id) ? "predicted" : "idle");
  const { icon, caption } = describe(activity);
  const shape = activity.type === "SCENE_GROUP" ? "group" : isTerminal(activity) ? "terminal" : "step";
  const press = onSelect && { type: "button", "aria-pressed": selected, onClick: () => onSelect(selected ? null : activity.id) };
  return html`<${onSelect ? "button" : mark ? "a" : "div"} href=${mark?.href} class="node ${shape}" style=${box(node)} data-activity=${activity.id} data-state=${state} data-type=${activity.type}
    title=${[activity.name, step && stateLabel(state)].filter(Boolean).join(" · ")} ...${press}>
    <span class="node-icon"><${Icon} name=${icon} /></span>
    <span class="node-text"><strong>${activity.name}</strong>${shape === "step" && html`<small>${caption}</small>`}</span>
    ${mark && html`<span class="node-state">${mark.text}</span>`}
    ${!mark && shape === "step" && STATE_ICONS[state] && html`<span class="node-state">${steps.length > 1 ? steps.length : html`<${Icon} name=${STATE_ICONS[state]} />`}</span>`}
  <//>`;
}

function Lines({ drawing: { width, height, edges, nodes }, instance }) {
  const undrawn = new Map(instance?.moves);
  const routes = edges.map(({ route: { from, to, backward, onError }, path }) => {
    const taken = instance?.moves.has(moveKey(from, to));
    const predicted = !backward && !onError && instance?.predicted.has(from) && instance.expects(to);
    undrawn.delete(moveKey(from, to));
    return { from, to, path, state: taken ? (backward ? "moved" : "taken") : predicted ? "predicted" : "idle" };
  });
  const nodeOf = (id) => nodes.find(({ activity }) => activity.id === id);
  const moves = [...undrawn.values()]
    .filter(({ from, to, action }) => action !== "FORWARD" && from !== to && nodeOf(from) && nodeOf(to))
    .map(({ from, to }) => ({ from, to, path: arcBetween(nodeOf(from), nodeOf(to)), state: "moved" }));
  return html`<svg width=${width} height=${height} aria-hidden="true">
    ${ARROWS.map(
      (state) => html`<marker id="arrow-${state}" data-state=${state} viewBox="0 0 8 8" refX="7" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto">
        <path d="M1,0.5 L7.5,4 L1,7.5 z" />
      </marker>`,
    )}
    ${[...routes, ...moves].map(
      ({ from, to, path, state }) => html`<path class="edge" d=${path} data-from=${from} data-to=${to} data-state=${state} marker-end="url(#arrow-${state})" />`,
    )}
  </svg>`;
}

function Drawing({ definition, instance, markOf, selected, onSelect }) {
  const drawing = useMemo(() => layOut(definition), [definition]);
  const viewport = useRef(null);
  const [room, setRoom] = useState(null);
  const [chosenZoom, setZoom] = useState(null);
  const fitted = room && Math.min(1, room.width / drawing.width, Math.max(room.height / drawing.height, 0.85));
  const zoom = chosenZoom ?? Math.max(fitted, SMALLEST_FITTED_ZOOM);

  useLayoutEffect(() => {
    const measure = () => setRoom({ width: viewport.current.offsetWidth - 16, height: viewport.current.offsetHeight });
    const observer = new ResizeObserver(measure);
    observer.observe(viewport.current, { box: "border-box" });
    measure();
    return () => observer.disconnect();
  }, []);

  const followed = instance?.lastStep?.activityId;
  useEffect(() => {
    const node = drawing.nodes.find(({ activity }) => activity.id === followed);
    const { clientWidth, clientHeight } = viewport.current;
    if (node) viewport.current.scrollTo(node.x * zoom - clientWidth / 2, node.y * zoom - clientHeight / 2);
  }, [followed, room]);

  const nodeView = (node) =>
    html`<${Node} key=${node.activity.id} node=${node} instance=${instance} mark=${markOf?.(node.activity.id)} selected=${selected === node.activity.id} onSelect=${onSelect} />`;
  return html`<div class="graph" role="group" aria-label=${t("Graph")}>
    <div class="graph-viewport" ref=${viewport} tabindex="0">
      <div class="graph-canvas" style=${{ width: `${drawing.width}px`, height: `${drawing.height}px`, zoom }}>
        <${Lines} drawing=${drawing} instance=${instance} />
        ${drawing.nodes.map(nodeView)}
        ${drawing.edges.map(
          ({ label, route, x, y }) => label && html`<span class="edge-label" title=${route.when} style=${{ left: `${x}px`, top: `${y}px` }}>${label}</span>`,
        )}
      </div>
    </div>
    <div class="graph-tools">
      <${Button} icon="minus" look="quiet" label=${t("Zoom out")} onClick=${() => setZoom(Math.max(zoom / 1.25, 0.2))} />
      <${Button} icon="scan" look="quiet" label=${t("Fit")} onClick=${() => setZoom(Math.min(fitted, room.height / drawing.height))} />
      <${Button} icon="plus" look="quiet" label=${t("Zoom in")} onClick=${() => setZoom(Math.min(zoom * 1.25, 2))} />
    </div>
  </div>`;
}

export function Graph(properties) {
  // Whatever the layout library makes of a definition, the tasks beside the graph must stay usable.
  const [fault, reset] = useErrorBoundary();
  if (fault) return html`<${Problem} error=${fault} retry=${reset} />`;
  if (activitiesOf(properties.definition).size <= MOST_ACTIVITIES) return html`<${Drawing} ...${properties} />`;
  return html`<${Empty} icon="workflow" title=${t("Too large to draw")}>
    ${t("The console draws flows of up to {count} activities.", { count: MOST_ACTIVITIES })}
  <//>`;
}
