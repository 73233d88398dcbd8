// One turn: from its stored messages once it has ended, and from its events while it is under way.
import { activityIn, useDefinition } from "../lib/definitions.js";
import { dateTime } from "../lib/format.js";
import { useCommand } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { asText, parseJson } from "../lib/json.js";
import { statusLabel } from "../lib/labels.js";
import { link } from "../lib/router.js";
import { html, useEffect, useMemo } from "../lib/view.js";
import { Pause } from "../run/controls.js";
import { useRun } from "../run/live.js";
import { PARTS } from "../run/parts.js";
import { operationsUrl, SendButton } from "../tasks/operating.js";
import { TaskList } from "../tasks/task-list.js";
import { Disclosure, Icon, Problem } from "../ui/basics.js";
import { Markdown } from "../ui/markdown.js";
import { Value } from "../ui/value.js";
import { isOpen } from "./reading.js";

const EXCERPT_LENGTH = 200;
const LIVE_PARTS = ["text", "thinking", "tool", "retry", "artifact"];

const textOf = (content) => (Array.isArray(content) ? content.map((part) => part.text ?? "").join("") : asText(content ?? ""));
const Said = ({ content }) => html`<p class="said text">${textOf(content)}</p>`;

function jsonOrText(text) {
  try {
    return parseJson(text);
  } catch {
    return text; // A model can write broken JSON, and a tool can answer in prose.
  }
}

function Call({ call: { id, function: called }, later }) {
  const result = later.find((message) => message.tool_call_id === id)?.content;
  const summary = html`<code>${called?.name}</code><small>${called?.arguments}</small>`;
  const details = { arguments: jsonOrText(called?.arguments), result: jsonOrText(result) };
  // The arguments are the model's. Only the result says that a person changed or rejected them, so its start is always shown.
  return html`<div class="card">
    <div class="card-head"><${Icon} name="wrench" /><div class="card-title"><${Disclosure} class="tool" summary=${summary}><${Value} value=${details} open=${2} /><//></div></div>
    ${result && html`<small class="excerpt">${textOf(result).slice(0, EXCERPT_LENGTH)}</small>`}
  </div>`;
}

const Messages = ({ messages }) =>
  messages.map(({ role, content, tool_calls: calls }, index) => {
    if (role === "user") return html`<${Said} content=${content} />`;
    if (role !== "assistant") return null;
    return [
      content && html`<div class="reply"><${Markdown} text=${textOf(content)} /></div>`,
      calls?.map((call) => html`<${Call} call=${call} later=${messages.slice(index + 1)} />`),
    ];
  });

/** As the engine decides it for the chat's transcript. */
const speaks = ({ type, subMode, config }, inTool) => type === "LLM_AGENT" && subMode !== "INTENT" && (config.transcript ?? !(inTool || config.outputSchema || config.history === 0));

/** What the agents of an instance and of its children say to the user, and the steps that are at work. */
function LiveSteps({ instance, inTool }) {
  const definition = useDefinition(instance.id, instance.processDefId).value;
  if (!definition) return null;
  return [...instance.steps.values()].map((step) => {
    const activity = activityIn(definition, step.activityId);
    const nameOf = (id) => activityIn(definition, id)?.name ?? id;
    function part(each) {
      if (each.kind === "children") return each.children.map((child) => html`<${LiveSteps} key=${child.id} instance=${child} inTool=${inTool || activity.type === "LLM_AGENT"} />`);
      return speaks(activity, inTool) && LIVE_PARTS.includes(each.kind) && html`<${PARTS[each.kind]} key=${each.id} part=${each} step=${step} activity=${activity} nameOf=${nameOf} />`;
    }
    return [step.parts.map(part), step.stateAs(activity) === "executing" && html`<small class="working"><${Icon} name="loader-circle" />${activity.name}</small>`];
  });
}

function Live({ turn, onChanged }) {
  const { transcript, connection, state } = useRun(turn.processInstId);
  const instance = transcript.instanceOf(turn);
  const run = state.value;
  useEffect(() => void onChanged(), [instance.status]);
  // Until the events have come, the finished replies hold their place.
  const messages = instance.processDefId ? turn.messages.slice(0, turn.messages.findLastIndex(({ role }) => role === "user") + 1) : turn.messages;
  return html`<${Messages} messages=${messages} />
    ${instance.processDefId && html`<${LiveSteps} instance=${instance} />`}
    ${run?.pauses.map((pause) => html`<${Pause} key=${pause.processInstId} run=${run} pause=${pause} onDone=${state.reload} />`)}
    <${TaskList} tasks=${run?.tasks ?? []} size=${20} onAnswered=${state.reload} />
    ${connection.status === "lost" && html`<p class="note" role="status">${t("Connection lost. Reconnecting…")}</p>`}
    <${Problem} error=${connection.error} />`;
}

function Stop({ turn, label, onDone }) {
  const command = useCommand();
  const stop = () => command.perform((post) => post(operationsUrl(turn.processInstId), { operation: "TERMINATE" }).then(onDone));
  return html`<${SendButton} icon="circle-stop" look="quiet small" disabled=${command.busy} send=${stop}>${label}<//><${Problem} error=${command.error} />`;
}

function Standing({ turn: { status, reasonCode } }) {
  const label = status === "queued" ? t("Queued") : reasonCode === "interrupted" ? t("Interrupted") : statusLabel(status);
  const tone = { queued: "paused", failed: "failed", set_aside: "failed", terminated: "none" }[status];
  return tone && html`<span class="badge" data-tone=${tone}>${label}</span>`;
}

/** `isNext` says that no earlier turn is open, so that this one is under way or about to be. */
export function Turn({ turn, isNext, onChanged }) {
  const { status, error } = turn;
  const stored = useMemo(() => html`<${Messages} messages=${turn.messages} />`, [turn]);
  const isLive = isNext && status !== "set_aside";
  return html`<li class="turn" data-turn=${turn.number} data-state=${status} aria-busy=${status === "running"}>
    ${isLive ? html`<${Live} turn=${turn} onChanged=${onChanged} />` : stored}
    ${status === "failed" && error && html`<p class="problem text">${error}</p>`}
    <footer class="row">
      <${Standing} turn=${turn} />
      <a href=${link("runs", turn.processInstId)} title=${t("Open this run")}>${dateTime(turn.startedAt)}</a>
      ${isOpen(turn) && html`<${Stop} turn=${turn} label=${status === "queued" ? t("Withdraw") : t("Stop")} onDone=${onChanged} />`}
    </footer>
  </li>`;
}
