// Open tasks. One that closes stays in its place and says what became of it, so that a second tap hits no other.
import { readPath } from "../lib/api.js";
import { namesIn, useDefinition } from "../lib/definitions.js";
import { useLoad } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { operationSentence, reasonLabel } from "../lib/labels.js";
import { html, useEffect, useRef, useState } from "../lib/view.js";
import { Ago, Button, Due, Icon, Loaded, Windowed } from "../ui/basics.js";
import { Markdown } from "../ui/markdown.js";
import { Value } from "../ui/value.js";
import { Answering } from "./answering.js";
import { Cause } from "./cause.js";
import { ExceptionPanel } from "./exception-panel.js";
import { useOperations } from "./operating.js";

const LINGER_MS = 20_000;

async function closingOperation({ processInstId, activityId, confirmId }) {
  const latest = await readPath(`process-inst/${processInstId}/activities/${activityId}/history.json`);
  const operations = [...latest.runs, latest].flatMap((run) => run.operations);
  return operations.find((each) => each.confirmId === confirmId) ?? null;
}

function Outcome({ task, dismiss }) {
  const operation = useLoad(() => closingOperation(task), []);
  const nameOf = namesIn(useDefinition(task.processInstId).value);
  return html`<div class="outcome" role="status">
    <${Icon} name="info" />
    <div><${Loaded} from=${operation}>${(found) => (found ? operationSentence(found, nameOf, Boolean(task.escalation)) : t("This task is no longer open."))}<//></div>
    <${Button} look="small" onClick=${dismiss}>${t("Dismiss")}<//>
  </div>`;
}

const Prompt = ({ task: { config, activityName } }) =>
  config.toolName ? html`<p>${t("Allow {name} to call {tool}?", { name: activityName, tool: config.toolName })}</p>` : html`<${Markdown} text=${config.prompt} />`;

/** The run's variables by their labels, for a card that is shown without its run. */
function Case({ task: { variables, processInstId } }) {
  const declared = useDefinition(processInstId).value?.variables;
  const rows = Object.entries(variables).map(
    ([key, value]) => html`<div key=${key} data-key=${key}><dt>${declared?.[key].label ?? key}</dt><dd><${Value} value=${value} bare=${false} /></dd></div>`,
  );
  return rows.length > 0 && html`<dl class="value case">${rows}</dl>`;
}

/** Sending clears the last attempt's problems. The card must not shrink by them, or the next would move up. */
function holdHeight({ target, currentTarget: card }) {
  if (target.closest(".actions .button, .other-operation .button")) card.style.minHeight = `${card.offsetHeight}px`;
}

/** `sent` says that this page gave the answer. Its controls then only hold the card's place. */
function TaskCard({ task, closed, sent, origin, labels, showsCase, onAnswered, dismiss }) {
  const { escalation, config } = task;
  const operations = useOperations(task, onAnswered);
  const [hasDraft, setHasDraft] = useState(false);
  useEffect(() => {
    if (!closed || hasDraft) return;
    // Never while the list is in use, when another card's button would slide under the pointer.
    const timer = setInterval(() => document.querySelector(".task-list:is(:hover, :focus-within)") || dismiss(), LINGER_MS);
    return () => clearInterval(timer);
  }, [closed]);
  const kind = escalation ? "exception_panel" : "task";
  return html`<article class="panel task" data-kind=${kind} data-activity=${task.activityId} data-closed=${closed} aria-label=${task.activityName} onClickCapture=${holdHeight}>
    <header>
      <span class="tile"><${Icon} name=${escalation ? "triangle-alert" : config.toolName ? "wrench" : "user"} /></span>
      <div>
        <h3>${escalation ? reasonLabel(escalation.reasonCode) : task.activityName}</h3>
        <small>${origin?.(task)}${escalation && html`<span>${task.activityName}</span>`}<span>${task.assignees.join(", ")}</span><${Ago} at=${task.openedAt} /></small>
      </div>
    </header>
    ${labels?.(task)}
    ${config.notice && html`<p class="note">${config.notice}</p>`}
    ${task.deadline && html`<${Due} at=${task.deadline}>${(when) => t("Due {when}", { when })}<//>`}
    ${escalation ? html`<${Cause} task=${task} />` : html`<${Prompt} task=${task} />`}
    ${showsCase && html`<${Case} task=${task} />`}
    <fieldset disabled=${closed} aria-hidden=${sent} onInput=${() => setHasDraft(true)}><${escalation ? ExceptionPanel : Answering} task=${task} operations=${operations} closed=${closed} /></fieldset>
    ${closed && !operations.busy && html`<${Outcome} task=${task} dismiss=${dismiss} />`}
  </article>`;
}

export function TaskList({ tasks, size = Infinity, origin, labels, showsCase, empty, onAnswered }) {
  const seen = useRef(new Map()).current;
  const [dismissed, setDismissed] = useState(new Set());
  const [answered, setAnswered] = useState(new Set());
  const open = new Set(tasks.map(({ confirmId }) => confirmId).filter((id) => !answered.has(id)));
  for (const task of tasks) seen.set(task.confirmId, task);
  useEffect(() => void dispatchEvent(new Event("taskschanged")), [[...open].join()]);

  // What this user could not have answered need not be explained.
  const lingers = (task) => task.availableOperations.includes("SEND");
  const shown = [...seen.values()].filter((task) => !dismissed.has(task.confirmId) && (open.has(task.confirmId) || lingers(task)));
  if (!shown.length) return empty;

  function card(task) {
    const dismiss = () => setDismissed((before) => new Set(before).add(task.confirmId));
    function note(closesTask) {
      if (closesTask) setAnswered((before) => new Set(before).add(task.confirmId));
      onAnswered();
    }
    return html`<${TaskCard} key=${task.confirmId} task=${task} closed=${!open.has(task.confirmId)} origin=${origin} labels=${labels} showsCase=${showsCase} sent=${answered.has(task.confirmId)} onAnswered=${note} dismiss=${dismiss} />`;
  }
  return html`<div class="task-list"><${Windowed} items=${shown} size=${size}>${card}<//></div>${!open.size && empty}`;
}
