// An instance's steps and notices, in order, with its children nested inside the steps that started them.
import { activityIn, describe, namesIn, useDefinition } from "../lib/definitions.js";
import { clock, count, duration, shortId } from "../lib/format.js";
import { language, t } from "../lib/i18n.js";
import { reasonLabel, stateLabel, statusLabel } from "../lib/labels.js";
import { link } from "../lib/router.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../lib/view.js";
import { Bar, Button, Disclosure, Due, Empty, Loaded, Status, Windowed } from "../ui/basics.js";
import { Markdown } from "../ui/markdown.js";
import { Value } from "../ui/value.js";
import { Card, Detail, displayAttributes, DisplayIcon } from "./card.js";
import { displayOf } from "./display.js";
import { Operation, PARTS } from "./parts.js";
import { StepDetails } from "./step-details.js";

const ENTRIES_SHOWN = 40;
const PARTS_SHOWN = 60;
const NEAR_END_PX = 40;
const SECOND_TAP_MS = 1500;

function Heartbeat({ elapsedMs, estimatedMs }) {
  const elapsed = duration(elapsedMs);
  return html`<div class="heartbeat">
    <${Bar} percent=${estimatedMs ? Math.min((100 * elapsedMs) / estimatedMs, 99) : undefined} label=${t("Progress")} />
    <small>${estimatedMs ? t("{elapsed} of about {estimate}", { elapsed, estimate: duration(estimatedMs) }) : elapsed}</small>
  </div>`;
}

function ChildTimeline({ child }) {
  const definition = useDefinition(child.id, child.processDefId);
  return html`<${Loaded} from=${definition}>${(flow) => html`<${Timeline} instance=${child} definition=${flow} />`}<//>
    <${Button} icon="arrow-up-right" look="quiet small" href=${link("runs", child.id)}>${t("Open this run")}<//>`;
}

/** How a child stands, the ones that most need a person first. */
const STANDINGS = ["escalated", "failed", "terminated", "held", "paused", "running", "completed"];
const standingOf = ({ escalations, status, pausedReason }) => (escalations ? "escalated" : pausedReason === "OPERATOR" ? "held" : status);

function Children({ part: { children } }) {
  const groups = Map.groupBy(children, standingOf);
  const present = [...groups.keys()].sort((one, other) => STANDINGS.indexOf(one) - STANDINGS.indexOf(other));
  const isTrouble = (child) => STANDINGS.indexOf(standingOf(child)) <= STANDINGS.indexOf("held");
  // The rest keep the order in which they started, so that rows do not jump as each one ends.
  const ordered = [...present.flatMap((standing) => groups.get(standing)).filter(isTrouble), ...children.filter((child) => !isTrouble(child))];
  const tone = (standing) => ({ escalated: "failed", held: "paused" })[standing] ?? standing;
  const counts = present.map((each) => html`<span class="badge" data-tone=${tone(each)}>${stateLabel(each)} ${count(groups.get(each).length)}</span>`);
  const summary = (child) =>
    html`<strong>${child.flowId}</strong><code>${shortId(child.id)}</code><${Status} status=${child.status} pausedReason=${child.pausedReason} escalated=${child.escalations > 0} />`;
  return html`${children.length > 1 && html`<div class="row counts">${counts}</div>`}
    <${Windowed} items=${ordered} size=${20}>
      ${(child) => html`<${Disclosure} key=${child.id} class="child" open=${child === children[0]} summary=${summary(child)}><${ChildTimeline} child=${child} /><//>`}
    <//>`;
}

/** For the ids in one event, which a migration may have changed since. */
const namesAt = (event, instance, definition) => (id) => namesIn(definition)(instance.idNow(id, event));

/** One that a migration has removed. */
const formerActivity = (id) => ({ id, name: id, config: {}, isFormer: true });

function Step({ step, definition }) {
  const [showsHistory, showHistory] = useState(false);
  const draw = () => {
    const { event } = step;
    const activity = activityIn(definition, step.activityId) ?? formerActivity(step.activityId);
    const state = step.stateAs(activity);
    const display = displayOf(event, { escalated: "failed", paused: "paused", held: "paused", retrying: "paused" }[state]);
    const nameOf = namesIn(definition);
    const part = (each) => html`<${each.kind === "children" ? Children : PARTS[each.kind]} key=${each.id} part=${each} step=${step} activity=${activity} nameOf=${namesAt(each.event, step.instance, definition)} />`;
    return html`<li class="entry" data-activity=${step.activityId} data-phase=${step.phase} data-state=${state} ...${displayAttributes(display)}>
      <span class="marker"><${DisplayIcon} display=${display} /></span>
      <div class="entry-head">
        <h3 onClick=${() => showHistory(!showsHistory)}>${activity.name}</h3>
        ${[event.domain, event.displayAnnotation].map((text) => text && html`<span class="tag">${text}</span>`)}
        <small class="caption">${step.phase === "completed" && !activity.isFormer ? describe(activity).caption : stateLabel(state)}</small>
        <small class="when">${event.duration > 0 && html`<span>${duration(event.duration)}</span>`}${clock(step.startedAt)}</small>
        <${Button} icon="history" look="quiet small" label=${t("History")} aria-expanded=${showsHistory} onClick=${() => showHistory(!showsHistory)} />
      </div>
      ${showsHistory && html`<${StepDetails} step=${step} activity=${activity} nameOf=${nameOf} />`}
      ${event.resumesAt && !step.retry && html`<${Due} at=${event.resumesAt}>${(when) => t("Goes on {when}", { when })}<//>`}
      ${event.deadline && html`<${Due} at=${event.deadline}>${(when) => t("Due {when}", { when })}<//>`}
      <${Windowed} items=${step.parts} size=${PARTS_SHOWN} fromEnd>${part}<//>
      ${step.heartbeat ? html`<${Heartbeat} ...${step.heartbeat} />` : display.template === "progress_card" && html`<${Bar} percent=${event.progress} label=${activity.name} />`}
      ${!step.retry && html`<${Detail} event=${event} display=${display} />`}
    </li>`;
  };
  return useMemo(draw, [step.revision, showsHistory, language()]);
}

function moveSentence({ from, to, routeAction }, nameOf) {
  const values = { from: from ? nameOf(from) : t("Start"), to: to.map(nameOf).join(", ") };
  return ["BACKWARD", "RETURNED"].includes(routeAction) ? t("Back from {from} to {to}", values) : t("From {from} to {to}", values);
}

const NOTICES = {
  plan: (event) => html`<${Card} event=${event} icon="route" title=${t("Predicted path")}><p class="text">${event.overallSummary}</p><//>`,
  move: (event, nameOf) => html`<${Card} event=${event} icon=${event.routeAction === "SPECIAL_SEND" ? "fast-forward" : "undo-2"} title=${moveSentence(event, nameOf)} />`,
  operation: (event, nameOf) => html`<${Operation} event=${event} nameOf=${nameOf} />`,
  summary: (event) =>
    html`<${Card} event=${event} status="done" icon="flag" title=${statusLabel("completed")} aside=${clock(event.timestamp)}>
      <${Markdown} text=${event.mdContent} />
      ${event.result !== null && event.result !== event.mdContent && html`<${Value} value=${event.result} />`}
    <//>`,
  failure: (event) => html`<${Card} event=${event} status="failed" title=${reasonLabel(event.reasonCode) ?? statusLabel(event.status)} aside=${clock(event.timestamp)} />`,
};

/** With `only`, the runs of that one activity. */
export function Timeline({ instance, definition, only }) {
  const entries = only ? (instance.stepsOf.get(only) ?? []) : instance.entries;
  if (only && !entries.length) return html`<${Empty} icon="clock" title=${instance.kept.has(only) ? t("This step ran before the fork, and its result was kept") : t("This step has not run")} />`;
  const entry = (each) =>
    each.kind === "step"
      ? html`<${Step} key=${each.id} step=${each} definition=${definition} />`
      : html`<li key=${each.id} class="entry notice" data-notice=${each.kind}>${NOTICES[each.kind](each.event, namesAt(each.event, instance, definition))}</li>`;
  return html`<ol class="timeline"><${Windowed} items=${entries} size=${ENTRIES_SHOWN} fromEnd>${entry}<//></ol>`;
}

/** Keeps the end of its content in view as events come, until the reader scrolls away from it, and again when `resumeOn` changes. */
export function Following({ resumeOn, children }) {
  const element = useRef(null);
  const place = useRef({ following: true, top: 0 }).current;
  function follow() {
    if (!place.following) return;
    if (!place.isHeld) element.current.scrollTop = element.current.scrollHeight;
    // Content that shrinks moves the view up, which is not the reader's doing.
    place.top = Math.min(place.top, element.current.scrollTop);
  }
  useLayoutEffect(() => void (place.following = true), [resumeOn]);
  useLayoutEffect(follow);
  useLayoutEffect(() => {
    // A part of the content can grow without this component being drawn again.
    const observer = new MutationObserver(follow);
    if (resumeOn !== undefined) observer.observe(element.current, { childList: true, characterData: true, subtree: true });
    return () => observer.disconnect();
  }, []);
  /** What was pressed stays where it is: an opened card for good, and a task until no second tap can come. */
  function onClick({ target }) {
    if (resumeOn !== undefined && target.closest("summary")) place.following = false;
    if (!target.closest(".task")) return;
    // Whoever answers wants to see what comes of it, even if they had scrolled up to read the task.
    if (target.closest(".actions .button")) place.following = true;
    place.top = element.current.scrollTop;
    clearTimeout(place.release);
    place.isHeld = true;
    place.release = setTimeout(() => {
      place.isHeld = false;
      if (element.current) follow();
    }, SECOND_TAP_MS);
  }
  function onScroll({ target: { scrollTop, scrollHeight, clientHeight } }) {
    const atEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
    if (atEnd || scrollTop < place.top) place.following = atEnd;
    place.top = scrollTop;
  }
  return html`<div class="following" ref=${element} tabindex="0" onScroll=${onScroll} onClickCapture=${onClick}>${children}</div>`;
}
