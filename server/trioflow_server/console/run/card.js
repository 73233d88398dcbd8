// The five templates that an event's `meta` can name.
import { sentenceCase } from "../lib/format.js";
import { html } from "../lib/view.js";
import { Bar, Icon } from "../ui/basics.js";
import { Value } from "../ui/value.js";
import { detailOf, displayOf, ICONS, percentOf } from "./display.js";

const REMIX_NAME = /^ri-[a-z0-9-]+$/;
// Most flows name none of these icons, so their font is loaded only when one is drawn.
const remixStyles = Object.assign(document.createElement("link"), { rel: "stylesheet", href: "vendor/remixicon/remixicon.css" });

export function DisplayIcon({ display: { icon } }) {
  if (!REMIX_NAME.test(icon)) return html`<${Icon} name=${ICONS.get(icon) ?? ICONS.get("default")} />`;
  if (!remixStyles.isConnected) document.head.append(remixStyles);
  return html`<i class="icon remix ${icon}" aria-hidden="true" />`;
}

export const displayAttributes = ({ template, status, icon }) => ({ "data-template": template, "data-status": status, "data-icon": icon });

export function Detail({ event, display }) {
  const detail = detailOf(event, display);
  return detail !== undefined && detail !== null && html`<div class="detail"><${Value} value=${detail} /></div>`;
}

/** `icon` stands in for an inferred icon, never for one that `meta` names. */
export function Card({ event, status, icon, title = sentenceCase(event.eventType), aside, children }) {
  const display = displayOf(event, status);
  const percent = percentOf(event);
  return html`<div class="card" data-event=${event.eventType} ...${displayAttributes(display)}>
    <div class="card-head">
      ${icon && !event.meta?.icon ? html`<${Icon} name=${icon} />` : html`<${DisplayIcon} display=${display} />`}
      <span class="card-title">${title}</span>${aside && html`<small>${aside}</small>`}
    </div>
    ${display.template === "progress_card" && html`<${Bar} percent=${percent ?? event.progress} label=${event.eventType} />`}
    <${Detail} event=${event} display=${display} />
    ${children}
  </div>`;
}
