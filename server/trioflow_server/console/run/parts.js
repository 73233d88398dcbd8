// What a step produced, one component for each kind of part.
import { isTerminal } from "../lib/definitions.js";
import { clock, count, sentenceCase } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { isCollection, parseJson } from "../lib/json.js";
import { operationSentence, reasonLabel } from "../lib/labels.js";
import { html } from "../lib/view.js";
import { causeSentence } from "../tasks/escalation-wording.js";
import { Disclosure, Due, Icon } from "../ui/basics.js";
import { Changes } from "../ui/changes.js";
import { Markdown } from "../ui/markdown.js";
import { Value } from "../ui/value.js";
import { ArtifactLink } from "./artifacts.js";
import { Card } from "./card.js";
import { displayOf, stemOf } from "./display.js";
import { SignalButton } from "./signals.js";

const HOOK_STAGES = ["onRegistered", "onMatched", "onEvent", "onComplete"];
const BRIEF_LENGTH = 120;

/** Some parts need no card around them, unless a `meta` asks for one. */
const bare = (event, content) => (event.meta ? html`<${Card} event=${event}>${content}<//>` : content);
const underWay = (step, percent) => (percent < 100 && step.isLive ? "running" : step.phase === "completed" || percent === 100 ? "done" : "cancelled");

export const Operation = ({ event, nameOf, isEscalation }) =>
  html`<div class="operation">
    <${Icon} name="user-check" /><span>${operationSentence(event, nameOf, isEscalation)}</span><small>${clock(event.timestamp)}</small>
    <${Changes} changes=${event.changes} />
    ${event.comment && html`<q>${event.comment}</q>`}
  </div>`;

function operationsOf({ operations, kind }, nameOf) {
  // A second operation on one task can only be its recall.
  return operations.map((event, index) => html`<${Operation} event=${index ? { ...event, operation: "RECALL" } : event} nameOf=${nameOf} isEscalation=${kind === "escalation"} />`);
}

const taskStatus = ({ closed, operations }) => (!closed ? "paused" : operations.length ? "done" : "cancelled");

function brief(values) {
  const text = isCollection(values) ? Object.entries(values).map(([key, value]) => `${key}: ${JSON.stringify(value)}`).join(", ") : String(values);
  return text.slice(0, BRIEF_LENGTH);
}

/** A reply to an `outputSchema` is JSON, which reads badly as prose. */
function Reply({ text }) {
  if (!/^\s*\{\s*"/.test(text)) return html`<div class="reply"><${Markdown} text=${text} /></div>`;
  try {
    return html`<div class="reply data"><${Value} value=${parseJson(text)} /></div>`;
  } catch {
    return html`<code class="reply data text">${text}</code>`; // It is still being written.
  }
}

function Tool({ part: { event, task }, step, nameOf }) {
  const isAsking = task && !task.closed;
  const status = event.error ? "failed" : event.done ? "done" : isAsking ? "paused" : step.isLive ? "running" : "cancelled";
  const details = { arguments: event.arguments, ...(event.done && !event.error && { result: event.result ?? null }) };
  const summary = html`<code>${event.toolName}</code><small>${brief(event.arguments)}</small>`;
  const title = html`<${Disclosure} class="tool" summary=${summary}><${Value} value=${details} open=${2} /><//>`;
  return html`<${Card} event=${event} status=${status} icon=${status === "running" && "wrench"} title=${title}>
    ${isAsking && html`<small>${t("Waiting for {names}", { names: task.event.assignees.join(", ") })}</small>`}
    ${task && operationsOf(task, nameOf)}
  <//>`;
}

function Hook({ part: { event, stages }, step, activity }) {
  const labels = [t("Registered"), t("Matched"), t("Delivered"), t("Complete")];
  const canSignal = step.isLive && event.stage === "onRegistered" && activity.subMode !== "TIMER";
  // A LISTEN registers once, in a step of its own, for all its matches.
  const reached = HOOK_STAGES.indexOf(event.stage);
  return html`<${Card} event=${event} icon="radio" title=${activity.subMode === "TIMER" ? t("Timer") : html`<code>${event.event}</code>`}
    aside=${html`<${SignalButton} offered=${canSignal} event=${event} activity=${activity} />`}>
    <ol class="hook">
      ${HOOK_STAGES.map(
        (stage, index) => html`<li data-stage=${stage} data-reached=${index <= reached} title=${stages.has(stage) ? `${stage} ${clock(stages.get(stage).timestamp)}` : stage}>${labels[index]}</li>`,
      )}
    </ol>
  <//>`;
}

/** A scene event's step in words, with how it went. */
function sceneTitle(event, name) {
  const ending = { _done: t("Done"), _wait: t("Waiting"), _fail: t("Failed") }[event.crudEventType.slice(stemOf(event).length)];
  return ending ? `${name} · ${ending}` : name;
}

function Retry({ part: { event }, step }) {
  const title = event.attempts ? t("Attempt {attempt} of {attempts} failed", event) : t("Attempt {attempt} failed", event);
  const isHeld = step.instance.pausedReason === "OPERATOR";
  return html`<${Card} event=${event} status="failed" title=${title} aside=${event.eventType === "flow_retry" && (event.toolName ?? t("Model"))}>
    ${step.retry === event && html`<${Due} at=${event.resumesAt}>${(when) => (isHeld ? t("Tries again {when}, if the run has been resumed", { when }) : t("Tries again {when}", { when }))}<//>`}
  <//>`;
}

function Scene({ part: { event }, activity, nameOf }) {
  const isOwn = stemOf(event) === event.activityId;
  if (isOwn && !event.meta) return !isTerminal(activity) && html`<small class="scene" title=${event.eventType} data-event=${event.eventType} data-status=${displayOf(event).status}>${sceneTitle(event, nameOf(activity.group))}</small>`;
  const { [displayOf(event).detailKey]: _, percent, ...rest } = event.data ?? {};
  return html`<${Card} event=${event} title=${sceneTitle(event, isOwn ? activity.name : sentenceCase(stemOf(event)))} aside=${percent !== undefined && `${percent}%`}>
    ${Object.keys(rest).length > 0 && html`<${Value} value=${rest} open=${0} />`}
  <//>`;
}

export const PARTS = {
  text: ({ part: { event, text } }) => text && bare(event, html`<${Reply} text=${text} />`),
  thinking: ({ part: { event, text } }) =>
    text && bare(event, html`<${Disclosure} class="thinking" open summary=${t("Thinking")}><p class="text">${text}</p><//>`),
  tool: Tool,
  hook: Hook,
  scene: Scene,
  retry: Retry,
  stage: ({ part: { event } }) => html`<${Card} event=${event} title=${event.name} />`,
  progress: ({ part: { event }, step }) =>
    html`<${Card} event=${event} status=${underWay(step, event.percent)} title=${event.message || t("Progress")} aside=${`${Math.round(event.percent)}%`} />`,
  fileProgress: ({ part: { event }, step }) =>
    html`<${Card} event=${event} status=${underWay(step, event.percent)} icon="file-text" title=${html`<code>${event.filePath}</code>`}
      aside=${t("{current} of {total} lines", { current: count(event.currentLine), total: count(event.totalLines) })} />`,
  fileChange: ({ part: { event } }) =>
    html`<${Card} event=${event} icon="file-pen" title=${html`<code>${event.filePath}</code>`} aside=${event.operation === "created" ? t("Created") : t("Modified")}>
      ${event.content && html`<code class="excerpt">${event.content}</code>`}
    <//>`,
  artifact: ({ part: { event } }) => bare(event, html`<${ArtifactLink} event=${event} />`),
  task: ({ part, part: { event }, nameOf }) =>
    html`<${Card} event=${event} status=${taskStatus(part)} icon="user" title=${t("Asked {names}", { names: event.assignees.join(", ") })}>
      <${Markdown} text=${event.config.prompt} />
      ${operationsOf(part, nameOf)}
    <//>`,
  escalation: ({ part, part: { event }, nameOf }) =>
    html`<${Card} event=${event} status=${part.closed ? taskStatus(part) : "failed"} icon="triangle-alert" title=${reasonLabel(event.reasonCode)}>
      <p class="text" title=${event.message}>${causeSentence(event.reasonCode, event.failedActivityName)}</p>
      ${operationsOf(part, nameOf)}
    <//>`,
};
