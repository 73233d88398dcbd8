// What a run's events add up to. It depends only on them and on the run's migrations and fork, so a reload or a restart gives the same one.
// It is changed in place, in constant time for each event; a step's `revision` tells the page what to redraw.

export const moveKey = (from, to) => JSON.stringify([from, to]);

/** One run of an activity, with the parts (text, tool calls, tasks …) that it produced, in order. */
class Step {
  kind = "step";
  revision = 0;
  parts = [];
  tasks = [];
  #keyed = new Map();
  phase = "executing";
  escalation = null;
  heartbeat = null;
  /** The failure that another attempt will follow, until that starts. */
  retry = null;
  /** Of its own open escalations and its descendants'. */
  escalations = 0;
  /** How many of its children have each status. */
  childCounts = { running: 0, paused: 0 };
  #spent = { worked: 0, waited: 0, paused: 0 };
  #countedTo;

  constructor(instance, event) {
    this.instance = instance;
    this.event = this.firstEvent = event;
    this.id = event.activityInstId;
    this.startedAt = this.#countedTo = event.timestamp;
  }

  get isLive() {
    return this.phase === "executing" || this.phase === "paused" || this.retry !== null;
  }

  get #state() {
    if (!this.isLive) return this.phase;
    if (this.escalations) return "escalated";
    if (this.retry) return "retrying";
    const { running, paused } = this.childCounts;
    return (paused && !running) || this.tasks.some(({ closed }) => !closed) ? "paused" : this.phase;
  }

  /** In a paused instance a TASK finishes its call, while any other activity stands still. */
  stateAs({ type }) {
    const [state, { status, pausedReason }] = [this.#state, this.instance];
    const standsStill = status === "paused" && type !== "TASK" && this.phase === "executing" && ["executing", "paused"].includes(state);
    return !standsStill ? state : pausedReason === "OPERATOR" ? "held" : "paused";
  }

  #spentBy(time) {
    const spent = { ...this.#spent };
    if (!this.isLive) return spent;
    let elapsed = Math.max(time - this.#countedTo, 0);
    // No event marks the next attempt at a model's turn or a tool call. It starts when it is due.
    const early = this.retry?.eventType === "flow_retry" && Math.min(Math.max(this.retry.resumesAt - this.#countedTo, 0), elapsed);
    spent.waited += early;
    elapsed -= early;
    const works = early !== false || this.#state === "executing";
    spent[!works ? "waited" : this.instance.status === "paused" ? "paused" : "worked"] += elapsed;
    return spent;
  }

  times({ type }, now) {
    const { worked, waited, paused } = this.#spentBy(now);
    return type === "TASK" ? { worked: worked + paused, waited } : { worked, waited: waited + paused };
  }

  /** Call it before whatever happens at that time changes the step. */
  touch(time) {
    for (let step = this; step; step = step.instance.caller) {
      step.revision++;
      if (time <= step.#countedTo) continue;
      step.#spent = step.#spentBy(time);
      step.#countedTo = time;
      if (step.retry?.eventType === "flow_retry" && time >= step.retry.resumesAt && step.instance.status !== "paused") step.retry = null;
    }
  }

  /** Counts an escalation that opens (1) or closes (-1), here and in every caller. */
  countEscalation(change) {
    for (let step = this; step; step = step.instance.caller) {
      step.escalations += change;
      step.instance.escalations += change;
    }
  }

  add(kind, event, fields) {
    const part = { kind, id: event.seq, event, ...fields };
    this.parts.push(part);
    return part;
  }

  find(kind, key) {
    return this.#keyed.get(`${kind} ${key}`);
  }

  forget(kind, key) {
    this.#keyed.delete(`${kind} ${key}`);
  }

  /** The part that earlier events with this key began, brought up to date. */
  update(kind, key, event, initialFields) {
    const part = this.find(kind, key) ?? this.add(kind, event, initialFields);
    this.#keyed.set(`${kind} ${key}`, part);
    part.event = event;
    return part;
  }
}

class Instance {
  status = "running";
  pausedReason = null;
  escalations = 0;
  liveSteps = new Set();
  /** Steps and notices, in order. */
  entries = [];
  steps = new Map();
  stepsOf = new Map();
  lastStep = null;
  predicted = new Set();
  #plan = null;
  moves = new Map();
  migrations = [];
  /** In a fork, the activities whose results stand. Those that the original ran have no step here. */
  kept = new Set();
  changedVariables = new Set();
  /** The parent's step that started it. */
  caller = null;

  constructor(id) {
    this.id = id;
  }

  get isLive() {
    return this.status === "running" || this.status === "paused";
  }

  expects(activityId) {
    return this.isLive && this.predicted.has(activityId) && !this.stepsOf.has(activityId);
  }

  /** The id that an activity has now, from the one that it had in this event. */
  idNow(activityId, { seq }) {
    const renamed = (id, { lastEventId, renames }) => (seq <= lastEventId && Object.hasOwn(renames, id) ? renames[id] : id);
    return this.migrations.reduce(renamed, activityId);
  }

  file(step) {
    step.activityId = this.idNow(step.firstEvent.activityId, step.firstEvent);
    step.revision++;
    if (!this.stepsOf.has(step.activityId)) this.stepsOf.set(step.activityId, []);
    this.stepsOf.get(step.activityId).push(step);
  }

  route(event) {
    const from = this.idNow(event.from, event);
    for (const to of event.to.map((id) => this.idNow(id, event))) this.moves.set(moveKey(from, to), { from, to, action: event.routeAction, event });
  }

  plan(event) {
    this.#plan = event;
    this.predicted = new Set(event.predictedActivityIds.map((id) => this.idNow(id, event)));
  }

  /** No event tells of a migration. So what has been read is filed again, and later events are renamed as they come. */
  followMigrations(migrations) {
    if (migrations.length === this.migrations.length) return;
    this.migrations = migrations;
    const routes = new Set([...this.moves.values()].map(({ event }) => event));
    this.stepsOf.clear();
    this.moves.clear();
    for (const step of this.steps.values()) this.file(step);
    for (const event of routes) this.route(event);
    if (this.#plan) this.plan(this.#plan);
  }

  notice(kind, event) {
    this.entries.push({ kind, id: event.seq, event });
  }
}

export class Transcript {
  instances = new Map();
  /** Every task and escalation there has been, by `confirmId`. */
  tasks = new Map();
  artifacts = new Map();
  /** Counts the events after which the API would give other tasks, variables or operations. */
  stateChanges = 0;

  instanceOf({ processInstId, timestamp = 0 }) {
    if (!this.instances.has(processInstId)) this.instances.set(processInstId, new Instance(processInstId));
    const instance = this.instances.get(processInstId);
    instance.caller?.touch(timestamp);
    return instance;
  }

  stepOf(event) {
    const instance = this.instanceOf(event);
    let step = instance.steps.get(event.activityInstId);
    if (!step) {
      step = instance.lastStep = new Step(instance, event);
      instance.steps.set(step.id, step);
      instance.entries.push(step);
      instance.file(step);
    }
    step.touch(event.timestamp);
    return step;
  }
}
