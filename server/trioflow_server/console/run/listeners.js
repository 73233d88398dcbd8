// What each event does to a transcript: one listener for each event name, and one for all scene events.
import { stemOf } from "./display.js";

export const SCENE_EVENT = "scene";

function countChild({ caller, status }, change) {
  if (caller) caller.childCounts[status] = (caller.childCounts[status] ?? 0) + change;
}

function closeTask(task) {
  if (!task.closed && task.kind === "escalation") task.step.countEscalation(-1);
  task.closed = true;
}

function setStatus(transcript, event) {
  const instance = transcript.instanceOf(event);
  for (const step of instance.liveSteps) step.touch(event.timestamp);
  countChild(instance, -1);
  instance.status = event.status;
  countChild(instance, 1);
  instance.pausedReason = event.pausedReason;
  return instance;
}

/** A later attempt voids the earlier text and thinking of that turn only. Its own come after the card of the failure. */
function stream(transcript, event, kind, piece) {
  const step = transcript.stepOf(event);
  for (const earlier of [step.find("text", event.turn), step.find("thinking", event.turn)]) {
    if (!earlier || earlier.event.attempt >= event.attempt) continue;
    step.parts.splice(step.parts.lastIndexOf(earlier), 1);
    step.forget(earlier.kind, event.turn);
  }
  step.update(kind, event.turn, event, { text: "" }).text += piece;
}

function openTask(transcript, event, kind) {
  const step = transcript.stepOf(event);
  const fields = { step, closed: false, operations: [] };
  // A call that needs approval shows it on its own card.
  const call = step.find("tool", event.config?.toolCallId);
  const task = call && !event.meta ? (call.task = { event, ...fields }) : step.add(kind, event, fields);
  transcript.tasks.set(event.confirmId, task);
  step.tasks.push(task);
  return task;
}

const LISTENERS = {
  flow_start(transcript, event) {
    const instance = transcript.instanceOf(event);
    instance.flowId = event.flowId;
    instance.processDefId = event.processDefId;
    instance.caller = transcript.instances.get(event.parentInstId)?.steps.get(event.parentActivityInstId);
    instance.caller?.update("children", "", event, { children: [] }).children.push(instance);
    instance.caller?.touch(event.timestamp);
    countChild(instance, 1);
  },
  flow_plan(transcript, event) {
    const instance = transcript.instanceOf(event);
    instance.plan(event);
    if (event.source === "intent" || event.meta) instance.notice("plan", event);
  },
  flow_route(transcript, event) {
    const instance = transcript.instanceOf(event);
    if (event.from) instance.route(event);
    if (["BACKWARD", "RETURNED", "SPECIAL_SEND"].includes(event.routeAction) || event.meta) instance.notice("move", event);
  },
  flow_status: setStatus,
  flow_complete: (transcript, event) => transcript.instanceOf(event).notice("summary", event),
  flow_completed: setStatus,
  flow_failed: (transcript, event) => setStatus(transcript, event).notice("failure", event),
  flow_archived: setStatus,
  updateVariables(transcript, event) {
    transcript.instanceOf(event).changedVariables = new Set(Object.keys({ ...event.variables, ...event.appended }));
  },

  flow_step(transcript, event) {
    const step = transcript.stepOf(event);
    if (step.phase === "failed" && event.phase === "executing" && !step.retry) step.add("retry", step.event);
    const retry = event.phase === "failed" && event.resumesAt ? step.add("retry", event).event : null;
    Object.assign(step, { event, phase: event.phase, heartbeat: null, retry });
    if (step.escalation && event.phase !== "paused") closeTask(step.escalation);
    if (!step.isLive || retry) step.tasks.forEach(closeTask);
    step.instance.liveSteps[step.isLive ? "add" : "delete"](step);
  },
  flow_retry(transcript, event) {
    const step = transcript.stepOf(event);
    step.retry = step.add("retry", event).event;
  },
  flow_heartbeat(transcript, event) {
    // Heartbeats are not stored, so one must never be what creates a step.
    const step = transcript.instances.get(event.processInstId)?.steps.get(event.activityInstId);
    if (step?.phase !== "executing") return;
    transcript.stepOf(event).heartbeat = event;
  },
  flow_artifact(transcript, event) {
    transcript.stepOf(event).add("artifact", event);
    transcript.artifacts.set(`${event.processInstId} ${event.artifact.path}`, event);
  },
  human_confirm: (transcript, event) => openTask(transcript, event, "task"),
  human_operation(transcript, event) {
    const task = transcript.tasks.get(event.confirmId);
    if (!task) return transcript.instanceOf(event).notice("operation", event);
    task.step.touch(event.timestamp);
    closeTask(task);
    task.operations.push(event);
  },
  guard_escalation(transcript, event) {
    const task = openTask(transcript, event, "escalation");
    task.step.escalation = task;
    task.step.countEscalation(1);
  },
  flow_hook(transcript, event) {
    transcript.stepOf(event).update("hook", "", event, { stages: new Map() }).stages.set(event.stage, event);
  },

  flow_token: (transcript, event) => stream(transcript, event, "text", event.text),
  flow_thinking: (transcript, event) => stream(transcript, event, "thinking", event.thinking),
  flow_tool_call(transcript, event) {
    const step = transcript.stepOf(event);
    // Some models use an id again in a later turn.
    const earlier = step.find("tool", event.toolCallId);
    if (earlier?.event.done) step.forget("tool", event.toolCallId);
    step.update("tool", event.toolCallId, event);
  },
  step: (transcript, event) => transcript.stepOf(event).add("stage", event),
  progress: (transcript, event) => transcript.stepOf(event).update("progress", "", event),
  file_progress: (transcript, event) => transcript.stepOf(event).update("fileProgress", event.filePath, event),
  file_change: (transcript, event) => transcript.stepOf(event).add("fileChange", event),

  [SCENE_EVENT](transcript, event) {
    const step = transcript.stepOf(event);
    // The events that mark a step's own start and end share one card. Those of a skill each have their own.
    if (stemOf(event) === event.activityId) step.update("scene", "", event);
    else step.add("scene", event);
  },
};

const CHANGES_STATE = /^(flow_(step|status|completed|failed|archived)|human_|guard_|updateVariables)/;

export function listen(source, transcript) {
  for (const [name, listener] of Object.entries(LISTENERS)) {
    const changesState = CHANGES_STATE.test(name);
    source.addEventListener(name, ({ detail }) => {
      listener(transcript, detail);
      if (changesState) transcript.stateChanges++;
    });
  }
}
