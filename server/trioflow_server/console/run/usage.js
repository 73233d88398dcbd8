// The tokens that a run and its children have used, and what they cost.
import { amount, count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { html } from "../lib/view.js";

function costOf({ cost, partial }) {
  if (cost === null) return t("Unknown");
  return partial ? t("At least {cost}", { cost: amount(cost) }) : amount(cost);
}

export function Usage({ usage }) {
  const figure = (name, label, value) => html`<div data-key=${name}><dt>${label}</dt><dd>${value}</dd></div>`;
  const part = (name, label) => usage[name] > 0 && figure(name, label, count(usage[name]));
  const caveats = [
    usage.estimatedCalls > 0 && t("Calls whose tokens are estimated: {count}.", { count: count(usage.estimatedCalls) }),
    usage.unreportedCalls > 0 && t("Calls cut short, whose tokens are unknown: {count}.", { count: count(usage.unreportedCalls) }),
    usage.unpricedCalls > 0 && t("Calls with no price in the settings: {count}.", { count: count(usage.unpricedCalls) }),
  ];
  const byModel = (each) => html`<div><dt>${each.flowId} · ${each.model}</dt><dd>${t("{count} tokens", { count: count(each.totalTokens) })} · ${costOf(each)}</dd></div>`;
  return html`<dl class="figures">
      ${figure("cost", t("Cost"), costOf(usage))}${figure("totalTokens", t("Tokens"), count(usage.totalTokens))}${figure("calls", t("Model calls"), count(usage.calls))}
    </dl>
    <dl class="value">
      ${part("promptTokens", t("Prompt"))}${part("cachedTokens", t("of it, read from cache"))}${part("cacheWriteTokens", t("of it, written to cache"))}
      ${part("completionTokens", t("Completion"))}${part("reasoningTokens", t("of it, reasoning"))}
      ${usage.models.length > 1 && usage.models.map(byModel)}
    </dl>
    ${caveats.map((text) => text && html`<p class="hint">${text}</p>`)}`;
}
