// The controls that narrow a list: a search box, the common filters, a dialog for the rest, and a chip for each of those.
import { count, dateTime, sentenceCase, shortId } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { reasonLabel, statusLabel } from "../lib/labels.js";
import { go } from "../lib/router.js";
import { html, useEffect, useRef, useState } from "../lib/view.js";
import { Picker, TextField } from "../tasks/operating.js";
import { Button, Dialog, Form, Icon, Problem, Select } from "../ui/basics.js";
import { filteredLink, ranked } from "./filters.js";

const TYPING_PAUSE_MS = 250;

/** A run that has ended can have a reason that no escalation has. */
export const reasonName = (code) => reasonLabel(code) ?? (code === "set_aside" ? statusLabel(code) : sentenceCase(code));

export const Amount = ({ of }) => html`<span class="amount">${of === undefined ? "" : count(of)}</span>`;

/** Each is a link that narrows the list to it. */
export function Labels({ labels, section, filters }) {
  const narrowed = (label) => filteredLink(section, { ...filters, label: [...new Set([...(filters.label ?? []), label])] });
  const tag = ([name, value]) => html`<a class="tag" href=${narrowed(`${name}:${value}`)}>${name} <bdi>${value}</bdi></a>`;
  return Object.keys(labels).length > 0 && html`<div class="labels">${Object.entries(labels).map(tag)}</div>`;
}

function SearchBox({ value, change }) {
  const [typed, setTyped] = useState(value);
  const latest = useRef({ sent: value }).current;
  latest.change = change;
  useEffect(() => {
    if (value !== latest.sent) setTyped((latest.sent = value));
  }, [value]);
  useEffect(() => {
    if (typed.trim() === latest.sent) return;
    const timer = setTimeout(() => latest.change((latest.sent = typed.trim())), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  return html`<div class="search">
    <${Icon} name="search" />
    <input type="search" maxlength="200" aria-label=${t("Search")} placeholder=${t("Search labels and ids")} value=${typed} onInput=${(event) => setTyped(event.target.value)} />
  </div>`;
}

const titles = () => ({
  reasonCode: t("Reason"),
  activity: t("At step"),
  label: t("Label"),
  startedBy: t("Started by"),
  startedAfter: t("Started from"),
  startedBefore: t("Started before"),
  version: t("Flow version"),
  chatId: t("Chat id"),
  id: t("Run id"),
});

function asLocalTime(ms) {
  const date = new Date(Number(ms));
  return isNaN(date) ? "" : new Date(date - date.getTimezoneOffset() * 60_000).toJSON().slice(0, 16);
}

function MoreFilters({ filters, counts, apply, onClose }) {
  const [edits, setEdits] = useState({});
  const [error, setError] = useState(null);
  const bind = (name, shown = filters[name]) => ({ label: titles()[name], value: edits[name] ?? shown ?? "", change: (value) => setEdits({ ...edits, [name]: value }) });
  function picker(name, amounts, nameOf) {
    const chosen = edits[name] || filters[name];
    const options = ranked({ ...(chosen && { [chosen]: 0 }), ...amounts }).map(([key, amount]) => [key, `${nameOf(key)} (${count(amount)})`]);
    return html`<${Picker} options=${[["", t("Any")], ...options]} ...${bind(name)} />`;
  }
  function submit() {
    const { label, ...changed } = Object.fromEntries(Object.entries(edits).map(([name, text]) => [name, text.trim()]));
    if (label && !label.includes(":")) return setError({ message: t("Write a label as name:value. The search box finds a part of one.") });
    if (label) changed.label = [...(filters.label ?? []), label];
    for (const name of ["startedAfter", "startedBefore"]) if (changed[name]) changed[name] = new Date(changed[name]).getTime();
    apply(changed);
    onClose();
  }
  const time = (name) => html`<${TextField} type="datetime-local" ...${bind(name, asLocalTime(filters[name]))} />`;
  return html`<${Dialog} title=${t("More filters")} onClose=${onClose}>
    <${Form} onSubmit=${submit}>
      ${picker("reasonCode", counts?.byReasonCode, reasonName)}${picker("activity", counts?.byActivity, String)}
      <${TextField} placeholder=${t("name:value")} ...${bind("label", "")} />
      <${TextField} ...${bind("startedBy")} />
      <div class="pair">${time("startedAfter")}${time("startedBefore")}</div>
      <div class="pair"><${TextField} ...${bind("version")} /><${TextField} ...${bind("chatId")} /></div>
      <${Problem} error=${error} />
      <${Button} type="submit" look="primary">${t("Apply")}<//>
    <//>
  <//>`;
}

function Chips({ section, filters, showsStatus }) {
  const time = (ms) => (asLocalTime(ms) ? dateTime(Number(ms)) : ms);
  const shown = { reasonCode: reasonName, startedAfter: time, startedBefore: time, id: shortId };
  const chips = Object.entries(titles()).flatMap(([name, title]) => [filters[name] ?? []].flat().map((value) => [name, value, `${title}: ${shown[name]?.(value) ?? value}`]));
  if (filters.escalated === "false") chips.push(["escalated", "false", t("Not escalated")]);
  if (filters.status && showsStatus) chips.push(["status", filters.status, `${t("Status")}: ${statusLabel(filters.status) ?? filters.status}`]);
  const without = (name, value) => filteredLink(section, { ...filters, [name]: [filters[name]].flat().filter((each) => each !== value) });
  if (!chips.length) return null;
  return html`<div class="row chips">
    ${chips.map(([name, value, text]) => html`<a class="chip" href=${without(name, value)} aria-label=${t("Remove {name}", { name: text })}><bdi>${text}</bdi><${Icon} name="x" /></a>`)}
    <${Button} look="quiet small" href=${filteredLink(section, {})}>${t("Clear filters")}<//>
  </div>`;
}

/** `counts` are those of the filtered list. `children` are the page's own controls for the status. */
export function FilterBar({ section, filters, counts, flows, children }) {
  const [asksMore, setAsksMore] = useState(false);
  const changed = (changes) => filteredLink(section, { ...filters, ...changes });
  const flowIds = new Set([...(flows.value ?? []).map(({ flowId }) => flowId), ...Object.keys(counts?.byFlow ?? {}), filters.flowId].filter(Boolean));
  const isEscalated = filters.escalated === "true";
  // Typing replaces the address, so that Back does not go through the search letter by letter.
  return html`<div class="filter-bar" role="search">
    <div class="row">
      <${SearchBox} value=${filters.q ?? ""} change=${(q) => location.replace(changed({ q }))} />
      <${Select} aria-label=${t("Flow")} options=${[["", t("All flows")], ...[...flowIds].map((id) => [id, flows.nameOf(id)])]}
        value=${filters.flowId ?? ""} change=${(flowId) => go(changed({ flowId }))} />
      <${Button} icon="triangle-alert" look="toggle" aria-pressed=${isEscalated} onClick=${() => go(changed({ escalated: !isEscalated }))}>
        ${t("Escalated")} <${Amount} of=${filters.escalated === "false" ? undefined : counts?.escalated} />
      <//>
      <${Button} icon="list-filter" onClick=${() => setAsksMore(true)}>${t("More filters")}<//>
    </div>
    ${children}
    <${Chips} section=${section} filters=${filters} showsStatus=${!children} />
    ${asksMore && html`<${MoreFilters} filters=${filters} counts=${counts} apply=${(changes) => go(changed(changes))} onClose=${() => setAsksMore(false)} />`}
  </div>`;
}
