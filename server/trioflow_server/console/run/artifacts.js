// A skill's files. A page among them is sanitised, and then shown in a frame that can run and load nothing.
import { readFile } from "../lib/api.js";
import { useLoad } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { artifactLabel } from "../lib/labels.js";
import { html, useEffect, useMemo, useState } from "../lib/view.js";
import { Button, Dialog, Empty, Icon, Loaded } from "../ui/basics.js";
import { Markdown } from "../ui/markdown.js";
import "../vendor/dompurify/purify.js";

const MOST_PREVIEW_BYTES = 2 * 1024 * 1024;
const PAGE = /\.(html?|svg)$/i;
const IMAGE = /\.(png|jpe?g|gif|webp|avif)$/i;
const FRAME_HEAD = `<!doctype html>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<style>:where(html) { font-family: system-ui, sans-serif; }</style>`;
const INERT = { WHOLE_DOCUMENT: true, FORBID_ATTR: ["href", "action", "formaction"] };

function Content({ name, bytes, url, asSource }) {
  const text = useMemo(() => bytes.byteLength <= MOST_PREVIEW_BYTES && new TextDecoder().decode(bytes), [bytes]);
  if (IMAGE.test(name)) return html`<img src=${url} alt=${name} />`;
  if (text === false || text.includes("\0")) return html`<${Empty} icon="file-text" title=${t("No preview")}>${t("Download the file to open it.")}<//>`;
  if (!asSource && PAGE.test(name)) return html`<iframe sandbox="" title=${name} srcdoc=${`${FRAME_HEAD}${DOMPurify.sanitize(text, INERT)}`} />`;
  return !asSource && name.endsWith(".md") ? html`<${Markdown} text=${text} />` : html`<pre>${text}</pre>`;
}

function Preview({ name, bytes }) {
  const [asSource, setAsSource] = useState(false);
  // With this type, a link that is opened in a tab is saved and not shown.
  const url = useMemo(() => URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" })), [bytes]);
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  const view = (source, label) => html`<button type="button" aria-pressed=${source === asSource} onClick=${() => setAsSource(source)}>${label}</button>`;
  return html`<div class="filters">
      ${(PAGE.test(name) || name.endsWith(".md")) && html`<div class="segments">${view(false, t("Preview"))}${view(true, t("Source"))}</div>`}
      <${Button} icon="download" href=${url} download=${name.split("/").at(-1)}>${t("Download")}<//>
    </div>
    <div class="preview"><${Content} name=${name} bytes=${bytes} url=${url} asSource=${asSource} /></div>`;
}

function Opened({ event: { processInstId, activityInstId, artifact }, onClose }) {
  const file = useLoad(() => readFile(processInstId, activityInstId, artifact.path), []);
  return html`<${Dialog} wide title=${artifact.path} onClose=${onClose}>
    <${Loaded} from=${file}>${(bytes) => html`<${Preview} name=${artifact.path} bytes=${bytes} />`}<//>
  <//>`;
}

export function ArtifactLink({ event }) {
  const [open, setOpen] = useState(false);
  const { path, type } = event.artifact;
  return html`<button type="button" class="artifact" onClick=${() => setOpen(true)}>
      <${Icon} name=${event.toolName === "page_ready" ? "app-window" : "file-text"} /><span>${path}</span><span class="tag">${artifactLabel(type)}</span>
    </button>
    ${open && html`<${Opened} event=${event} onClose=${() => setOpen(false)} />`}`;
}
