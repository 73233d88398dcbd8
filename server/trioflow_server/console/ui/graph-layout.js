// Where each activity and route of a definition goes on the page.
import { activitiesOf, isTerminal } from "../lib/definitions.js";
import { Graph, layout } from "../vendor/dagre/dagre.js";

const STEP_SIZE = { width: 156, height: 56 };
const TERMINAL_SIZE = { width: 104, height: 30 };
const ARROW_LENGTH = 7;
const LABEL_LENGTH = 24;
const LABEL_CHARACTER_WIDTH = 5.6;

function labelOf({ when, otherwise, onError }) {
  const condition = when?.replace(/^output\.\w+ == ["']([^"']*)["']$/, "$1");
  const text = [onError && "on error", condition, otherwise && "otherwise"].filter(Boolean).join(": ");
  return text.length > LABEL_LENGTH ? `${text.slice(0, LABEL_LENGTH - 1)}…` : text;
}

/** Several routes at one side of a step fan out towards where they lead. */
function port(node, towards, side) {
  const reach = node.width / 2 - 24;
  return { x: node.x + Math.max(-reach, Math.min(reach, (towards.x - node.x) / 4)), y: node.y + (side * node.height) / 2 };
}

/** A smooth line that is upright at each of its points. */
function curve(points) {
  const tip = points.at(-1);
  const arrowBase = { x: tip.x, y: tip.y - Math.sign(tip.y - points[0].y) * ARROW_LENGTH };
  const bends = [...points.slice(1, -1), arrowBase].map(({ x, y }, index) => {
    const before = points[index];
    const middle = (before.y + y) / 2;
    return `C${before.x},${middle} ${x},${middle} ${x},${y}`;
  });
  return `M${points[0].x},${points[0].y} ${bends.join(" ")} L${tip.x},${tip.y}`;
}

function lineOf(edge, upper, lower) {
  if (upper === lower) {
    const [x, y] = [upper.x + upper.width / 2, upper.y];
    return `M${x},${y + 12} C${x + 34},${y + 22} ${x + 34},${y - 22} ${x},${y - 12}`;
  }
  const between = edge.points.slice(1, -1);
  // A short route without a label needs no bend of its own.
  const through = between.length > 1 || edge.label ? between : [];
  const points = [port(upper, through[0] ?? lower, 1), ...through, port(lower, through.at(-1) ?? upper, -1)];
  return curve(edge.route.backward ? points.toReversed() : points);
}

export function layOut(definition) {
  const activities = [...activitiesOf(definition).values()];
  const graph = new Graph({ compound: true, multigraph: true });
  graph.setGraph({ nodesep: 16, edgesep: 14, ranksep: activities.some(({ group }) => group) ? 28 : 52, marginx: 14, marginy: 24 });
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
    const label = route.from === route.to ? "" : labelOf(route);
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
    return { ...edge, path: lineOf(edge, graph.node(key.v), graph.node(key.w)) };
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
