// Any JSON value, as a tree that opens on request.
import { ownLink } from "../lib/api.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { isCollection } from "../lib/json.js";
import { html, useState } from "../lib/view.js";
import { Button, Disclosure, Icon, Windowed } from "./basics.js";

const SHORT_TEXT_LENGTH = 400;
const FILE_ICONS = { image: "image", audio: "music", video: "film", file: "file-text" };
const FILE_FIELDS = ["key", "url", "name", "type"];

export const fileIcon = (type) => FILE_ICONS[type];
const isPassword = (value) => value.value === "" && "secret" in value;
const isFile = (value) =>
  typeof value?.name === "string" &&
  Object.hasOwn(FILE_ICONS, value.type) &&
  (value.key || value.url) &&
  Object.keys(value).every((field) => FILE_FIELDS.includes(field));

function File({ key: uploadKey, url, name, type }) {
  const href = /^https?:\/\//i.test(url) ? (uploadKey ? ownLink(url) : url) : undefined;
  return html`<a class="file-chip" href=${href} target="_blank" rel="noreferrer">
    <${Icon} name=${fileIcon(type)} /><span>${name}</span>
  </a>`;
}

function Text({ text }) {
  const [whole, setWhole] = useState(false);
  if (whole || text.length <= SHORT_TEXT_LENGTH) return html`<span class="text">${text || '""'}</span>`;
  return html`<span class="text">
    ${text.slice(0, SHORT_TEXT_LENGTH)}…
    <${Button} look="quiet small" onClick=${() => setWhole(true)}>${t("Show all")}<//>
  </span>`;
}

/** The first `open` levels start open. */
export function Value({ value, open = 1, bare = true }) {
  if (typeof value === "string") return html`<${Text} text=${value} />`;
  if (!isCollection(value) || !Object.keys(value).length) {
    return html`<code class="literal">${JSON.stringify(value ?? null)}</code>`;
  }
  if (isPassword(value)) return html`<span class="secret" title=${t("Password")}>••••••••</span>`;
  if (isFile(value)) return File(value);
  const isList = Array.isArray(value);
  if (isList && value.every(isFile)) return value.map(File);
  const entries = Object.entries(value);
  const rows = html`<dl class="value ${isList ? "list" : ""}">
    <${Windowed} items=${entries} size=${50}>
      ${([key, each]) =>
        html`<div key=${key} data-key=${key}>
          <dt>${key}</dt>
          <dd><${Value} value=${each} open=${open - 1} bare=${false} /></dd>
        </div>`}
    <//>
  </dl>`;
  if (bare) return rows;
  const summary = html`<code class="literal">${isList ? `[${count(entries.length)}]` : `{${count(entries.length)}}`}</code>`;
  return html`<${Disclosure} summary=${summary} open=${open > 0 && entries.length <= 12}>${rows}<//>`;
}
