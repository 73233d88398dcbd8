// What a run's events add up to. It depends on the events alone, so a reload or a restart gives the same one.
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

  constructor(instance, event) {
    this.instance = instance;
    this.event = event;
    this.id = event.activityInstId;
    this.activityId = event.activityId;
    this.startedAt = event.timestamp;
  }

  get isLive() {
    return this.phase === "executing" || this.phase === "paused";
  }

  get state() {
    if (this.escalation && !this.escalation.closed) return "escalated";
    return this.tasks.some(({ closed }) => !closed) ? "paused" : this.phase;
  }

  touch() {
    for (let step = this; step; step = step.instance.caller) step.revision++;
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
  /** Steps and notices, in order. */
  entries = [];
  steps = new Map();
  stepsOf = new Map();
  lastStep = null;
  predicted = new Set();
  moves = new Map();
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

  instanceOf({ processInstId }) {
    if (!this.instances.has(processInstId)) this.instances.set(processInstId, new Instance(processInstId));
    const instance = this.instances.get(processInstId);
    instance.caller?.touch();
    return instance;
  }

  stepOf(event) {
    const instance = this.instanceOf(event);
    let step = instance.steps.get(event.activityInstId);
    if (!step) {
      step = instance.lastStep = new Step(instance, event);
      instance.steps.set(step.id, step);
      instance.entries.push(step);
      if (!instance.stepsOf.has(step.activityId)) instance.stepsOf.set(step.activityId, []);
      instance.stepsOf.get(step.activityId).push(step);
    }
    step.touch();
    return step;
  }
}
