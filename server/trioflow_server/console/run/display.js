// How an event is shown. The engine's `meta` comes first, and only what it leaves out is inferred.

const STATUS_OF_PHASE = { completed: "done", routing: "done", failed: "failed", paused: "paused", cancelled: "cancelled" };
const STATUS_OF_ENDING = { done: "done", wait: "paused", fail: "failed" };
const TEMPLATE_OF_STATUS = new Map([
  ["paused", "confirm_dialog"],
  ["failed", "error_card"],
  ["done", "result_card"],
]);
const ENDING = /_(done|wait|fail)$/;
const WORK = {
  parse: /pars|extract|analy/i,
  generate: /generat|build|creat|render/i,
  query: /query|search|fetch|read|connect/i,
  validate: /valid|check|verif/i,
  save: /save|stor|writ|persist/i,
};

/** The names that `meta.icon` can have besides Remix Icon's, and the drawing for each. */
export const ICONS = new Map([
  ["done", "check"],
  ["failed", "x"],
  ["paused", "clock"],
  ["parse", "scan-text"],
  ["generate", "wand-sparkles"],
  ["query", "search"],
  ["validate", "shield-check"],
  ["save", "save"],
  ["default", "circle-dot"],
]);

/** A scene event's step, without the ending that tells how it went. */
export const stemOf = (event) => event.crudEventType.replace(ENDING, "");
export const percentOf = (event) => event.percent ?? event.data?.percent;

/** `knownStatus` is for events whose outcome is told by neither a phase nor their name. */
export function displayOf(event, knownStatus) {
  const meta = event.meta ?? {};
  const name = event.crudEventType ?? event.name ?? event.activityId ?? "";
  const inferred = STATUS_OF_PHASE[event.phase] ?? STATUS_OF_ENDING[event.eventType.match(ENDING)?.[1]];
  const status = meta.status ?? knownStatus ?? inferred ?? "running";
  const work = Object.keys(WORK).find((kind) => WORK[kind].test(name));
  const underWay = percentOf(event) === undefined ? "plain_text" : "progress_card";
  return {
    status,
    icon: meta.icon ?? (TEMPLATE_OF_STATUS.has(status) ? status : (work ?? "default")),
    template: meta.template ?? TEMPLATE_OF_STATUS.get(status) ?? underWay,
    detailKey: meta.detailKey ?? (status === "failed" ? "error" : work === "generate" ? "components" : undefined),
  };
}

export const detailOf = (event, { detailKey }) => detailKey && (event.data?.[detailKey] ?? event[detailKey]);
