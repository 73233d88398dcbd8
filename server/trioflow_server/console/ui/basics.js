// Small pieces that every page uses.
import { ago, count, dateTime, fromNow } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { statusLabel } from "../lib/labels.js";
import { refusalOf } from "../lib/refusals.js";
import { html, useEffect, useId, useLayoutEffect, useRef, useState } from "../lib/view.js";

const AGO_EVERY_MS = 10_000;

export const Icon = ({ name }) =>
  html`<svg class="icon icon-${name}" aria-hidden="true"><use href="vendor/lucide/icons.svg#${name}" /></svg>`;

/** With a `label` it shows only its icon. `look` is `primary`, `danger`, `quiet` or `small`, or several. */
export function Button({ icon, label, look = "", children, ...rest }) {
  const kind = rest.href ? { tag: "a" } : { tag: "button", type: "button" };
  return html`<${kind.tag} type=${kind.type} class="button ${look} ${label ? "square" : ""}" title=${label} aria-label=${label} ...${rest}>
    ${icon && html`<${Icon} name=${icon} />`}${children}
  <//>`;
}

/** One branch can be escalated while others run or are paused, and then both are said. */
export function Status({ status, pausedReason, escalated }) {
  const badge = (tone, label) => html`<span class="badge" data-tone=${tone}><i class="dot" />${label}</span>`;
  const saysSo = pausedReason === "HUMAN_ESCALATION";
  return [
    badge(saysSo || status === "set_aside" ? "failed" : status, statusLabel(status, pausedReason)),
    escalated && !saysSo && badge("failed", statusLabel("paused", "HUMAN_ESCALATION")),
  ];
}

export const ServerMessage = ({ text }) => html`<${Disclosure} class="detail-of" summary=${t("The server's message")}><p class="text">${text}</p><//>`;

/** With `labelOf`, the fields that the error names are on the page, and each says its own problem. */
export function Problem({ error, retry, labelOf }) {
  if (!error) return null;
  const fields = labelOf && error.errors?.map(({ field }) => labelOf(field)).join(", ");
  const { text, detail } = fields ? { text: t("Nothing was sent. Check: {fields}", { fields }) } : refusalOf(error);
  return html`<div class="problem" role="alert">
    <${Icon} name="triangle-alert" />
    <div><span>${text}</span>${detail && html`<${ServerMessage} text=${detail} />`}</div>
    ${retry && html`<${Button} look="small" onClick=${retry}>${t("Try again")}<//>`}
  </div>`;
}

/** Shows `children(value)` of a `useLoad`, its error, or both if a later load failed. */
export const Loaded = ({ from: { value, error, reload }, children }) => [
  html`<${Problem} error=${error} retry=${reload} />`,
  value === undefined ? !error && html`<${Loading} />` : children(value),
];

const Loading = () => html`<p class="loading" role="status">${t("Loading…")}</p>`;

export const Empty = ({ icon, title, children }) =>
  html`<div class="empty"><${Icon} name=${icon} /><strong>${title}</strong><p>${children}</p></div>`;

export const Bar = ({ percent, label }) =>
  html`<progress class="bar" max="100" value=${percent} aria-label=${label} />`;

/** Redraws the component at that interval, if there is one. */
export function useTick(everyMs) {
  const [, tick] = useState();
  useEffect(() => {
    const timer = everyMs && setInterval(() => tick(Date.now()), everyMs);
    return () => clearInterval(timer);
  }, [everyMs]);
}

export function Ago({ at }) {
  useTick(AGO_EVERY_MS);
  return html`<time title=${dateTime(at)}>${ago(at)}</time>`;
}

/** A time to come. `children` makes the sentence from how far off it is. */
export function Due({ at, children }) {
  useTick(Math.abs(at - Date.now()) < 2 * 60_000 ? 1000 : AGO_EVERY_MS);
  return html`<time class="due" datetime=${new Date(at).toISOString()}><${Icon} name="timer" /><span>${children(fromNow(at))} · ${dateTime(at)}</span></time>`;
}

/** Draws `size` items of a list of any length, and more on request. With `fromEnd`, the latest. */
export function Windowed({ items, size, fromEnd, children }) {
  const [shown, setShown] = useState(size);
  const hidden = items.length - shown;
  const more =
    hidden > 0 &&
    html`<${Button} look="quiet small more" onClick=${() => setShown(shown * 2)}>
      ${fromEnd ? t("Show earlier ({count})", { count: count(hidden) }) : t("Show more ({count})", { count: count(hidden) })}
    <//>`;
  return fromEnd ? [more, items.slice(-shown).map(children)] : [items.slice(0, shown).map(children), more];
}

/** Its content is drawn, and so loaded, only once it is open. */
export function Disclosure({ summary, open: startsOpen = false, class: look = "", children }) {
  const [open, setOpen] = useState(startsOpen);
  return html`<details class="disclosure ${look}" open=${open} onToggle=${(event) => setOpen(event.target.open)}>
    <summary><${Icon} name="chevron-right" />${summary}</summary>
    ${open && html`<div class="disclosed">${children}</div>`}
  </details>`;
}

export function Dialog({ title, onClose, wide, children }) {
  const element = useRef(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const opener = document.activeElement;
    element.current.showModal();
    return () => queueMicrotask(() => opener.focus({ preventScroll: true }));
  }, []);
  return html`<dialog ref=${element} class=${wide && "wide"} aria-labelledby=${titleId} onClose=${onClose}>
    <h2 id=${titleId}>${title}</h2>
    ${children}
    <${Button} icon="x" look="quiet close" label=${t("Close")} onClick=${() => element.current.close()} />
  </dialog>`;
}

export const More = ({ of: { more } }) => more && html`<${Button} look="more" onClick=${more}>${t("Load more")}<//>`;

export const PageHead = ({ title, lead, parent, children }) =>
  html`<header class="page-head">
    <div>
      <h1>${parent && html`<a href=${parent.href}>${parent.title}</a><${Icon} name="chevron-right" />`}${title}</h1>
      ${lead && html`<p>${lead}</p>`}
    </div>
    <div class="row">${children}</div>
  </header>`;

/** `options` are pairs of a value and its label. */
export const Select = ({ options, value, change, ...rest }) =>
  html`<select value=${value} onChange=${(event) => change(event.target.value)} ...${rest}>
    ${options.map(([each, label]) => html`<option value=${each}>${label}</option>`)}
  </select>`;

export function Form({ onSubmit, children, ...rest }) {
  function submit(event) {
    event.preventDefault();
    onSubmit();
  }
  return html`<form class="form" noValidate onSubmit=${submit} ...${rest}>${children}</form>`;
}
