// Where each activity and route of a definition goes on the page.
import { activitiesOf } from "../lib/definitions.js";
import { Graph, layout } from "../vendor/dagre/dagre.js";

const STEP_SIZE = { width: 168, height: 46 };
const TERMINAL_SIZE = { width: 104, height: 30 };
const LABEL_LENGTH = 24;
const LABEL_CHARACTER_WIDTH = 5.6;

export const isTerminal = ({ type }) => type === "START" || type === "END";

function labelOf({ when, otherwise, onError }) {
  const condition = when?.replace(/^output\.\w+ == ["']([^"']*)["']$/, "$1");
  const text = [onError && "on error", condition, otherwise && "otherwise"].filter(Boolean).join(": ");
  return text.length > LABEL_LENGTH ? `${text.slice(0, LABEL_LENGTH - 1)}…` : text;
}

/** A smooth line that leaves and arrives along the first and last segments. */
function curve([first, ...rest]) {
  const bends = rest.slice(0, -1).map(({ x, y }, index) => {
    const next = rest[index + 1];
    return `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}`;
  });
  return `M${first.x},${first.y} ${bends.join(" ")} L${rest.at(-1).x},${rest.at(-1).y}`;
}

export function layOut(definition) {
  const activities = [...activitiesOf(definition).values()];
  const graph = new Graph({ compound: true, multigraph: true });
  graph.setGraph({ nodesep: 20, edgesep: 14, ranksep: activities.some(({ group }) => group) ? 22 : 34, marginx: 20, marginy: 20 });
  // Ids are users' text, which the layout library would use as object keys.
  const keys = new Map(activities.map(({ id }, index) => [id, `node${index}`]));

  for (const activity of activities) {
    const size = activity.type === "SCENE_GROUP" ? {} : isTerminal(activity) ? TERMINAL_SIZE : STEP_SIZE;
    graph.setNode(keys.get(activity.id), { ...size, activity });
    if (activity.group) graph.setParent(keys.get(activity.id), keys.get(activity.group));
  }

  // A group is a frame, so its routes are drawn to its START and from its ENDs.
  function ports(id, type) {
    const inner = activitiesOf(definition).get(id).config.activities;
    if (!inner) return [keys.get(id)];
    const found = inner.filter((each) => each.type === type);
    return (found.length ? found : inner.slice(0, 1)).map((each) => keys.get(each.id));
  }

  for (const route of [...definition.routes, ...activities.flatMap(({ config }) => config.routes ?? [])]) {
    const label = labelOf(route);
    const size = label ? { width: label.length * LABEL_CHARACTER_WIDTH + 10, height: 16, labelpos: "c" } : {};
    const [target] = ports(route.to, "START");
    for (const source of ports(route.from, "END")) {
      // Laid out as a forward route, a backward one leaves the order of the steps alone.
      const ends = route.backward ? [target, source] : [source, target];
      graph.setEdge(...ends, { ...size, route, label, weight: route.backward ? 1 : 4 }, `edge${graph.edgeCount()}`);
    }
  }

  layout(graph);
  const edges = graph.edges().map((key) => {
    const edge = graph.edge(key);
    return { ...edge, path: curve(edge.route.backward ? edge.points.toReversed() : edge.points) };
  });
  const { width, height } = graph.graph();
  return { width, height, edges, nodes: graph.nodes().map((key) => graph.node(key)) };
}

/** The line for a move that no route draws, such as a return: an arc beside the steps. */
export function arcBetween(from, to) {
  const [fromX, toX] = [from.x + from.width / 2, to.x + to.width / 2];
  const outX = Math.max(fromX, toX) + 44;
  return `M${fromX},${from.y} C${outX},${from.y} ${outX},${to.y} ${toX},${to.y}`;
}
