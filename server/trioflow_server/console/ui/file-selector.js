// Choosing files. Progress, errors and previews stay in the selection; only store values leave it.
import { ownLink, upload } from "../lib/api.js";
import { t } from "../lib/i18n.js";
import { refusalOf } from "../lib/refusals.js";
import { html, useEffect, useRef, useState } from "../lib/view.js";
import { Bar, Button, Icon, Problem } from "./basics.js";
import { fileIcon } from "./value.js";

const EXTENSIONS = {
  image: /\.(png|jpe?g|gif|webp|bmp|svg|avif|heic|tiff?)$/i,
  audio: /\.(mp3|wav|flac|m4a|ogg|opus|aac|wma|amr)$/i,
  video: /\.(mp4|mov|webm|mkv|m4v|ogv|avi|wmv|flv|mpe?g)$/i,
};
const newId = () => Math.random();
const isTyped = (entry) => "typed" in entry;

function external(address) {
  const url = URL.parse(address.trim());
  if (!["http:", "https:"].includes(url?.protocol)) throw new Error(t("A link must start with http:// or https://."));
  const segment = url.pathname.split("/").findLast(Boolean) ?? url.hostname;
  const name = new URLSearchParams(`name=${segment.replace(/[+&]/g, encodeURIComponent)}`).get("name");
  return { url: url.href, name, type: Object.keys(EXTENSIONS).find((type) => EXTENSIONS[type].test(name)) ?? "file" };
}

/** The selection that shows a file variable's value. A default may be written as bare links. */
export const selectionOf = (files) =>
  files.map((file, index) => {
    const { key, url, name, type } = file.key ? file : { ...external(file.url ?? file), ...(file.url && file) };
    const stored = key ? { key, name, type } : { url, name, type };
    return { id: `given-${index}`, name, stored, preview: key && url && type === "image" && ownLink(url) };
  });

/** An upload that is under way cannot be taken up again on another page. */
export const storableSelection = (selection) =>
  selection.filter((entry) => entry.stored || isTyped(entry)).map(({ id, name, stored, typed }) => ({ id, name, stored, typed }));

/** A link that is still in its box counts, whether or not Add was pressed. */
export function storeValues(entries) {
  const selection = entries.flatMap((entry) => (!isTyped(entry) ? [entry] : entry.typed.trim() ? [{ stored: external(entry.typed) }] : []));
  for (const { name, stored, error } of selection) {
    if (error) throw new Error(t("{name} was not uploaded; remove it or choose it again", { name }));
    if (!stored) throw new Error(t("{name} is still uploading", { name }));
  }
  return selection.map(({ stored }) => stored);
}

function Thumbnail({ entry: { file, preview, stored } }) {
  const [source, setSource] = useState(preview);
  useEffect(() => {
    if (!file?.type.startsWith("image/")) return;
    const url = URL.createObjectURL(file);
    setSource(url);
    return () => URL.revokeObjectURL(url);
  }, [file]);
  return html`<span class="thumbnail">
    ${source ? html`<img src=${source} alt="" onError=${() => setSource(null)} />` : html`<${Icon} name=${fileIcon(stored?.type ?? "file")} />`}
  </span>`;
}

function LinkInput({ typed, type, add }) {
  const input = useRef(null);
  useEffect(() => void (typed || input.current.focus()), []);
  function addOnEnter(event) {
    if (event.key !== "Enter") return;
    event.preventDefault();
    add(input.current.value);
  }
  return html`<div class="row">
    <input ref=${input} type="url" placeholder="https://" aria-label=${t("Link to a file")} value=${typed} onInput=${(event) => type(event.target.value)} onKeyDown=${addOnEnter} />
    <${Button} onClick=${() => add(input.current.value)}>${t("Add")}<//>
  </div>`;
}

export function FileSelector({ selection: entries, change, maxFiles, ...rest }) {
  const [error, setError] = useState(null);
  const selection = entries.filter((entry) => !isTyped(entry));
  const link = entries.find(isTyped);
  /** Null closes the box. */
  const typeLink = (typed) => change((all) => [...all.filter((entry) => !isTyped(entry)), ...(typed === null ? [] : [{ typed }])]);
  const update = (id, fields) => change((all) => all.map((each) => (each.id === id ? { ...each, ...fields } : each)));

  function hasRoomFor(more) {
    const fits = selection.length + more <= maxFiles;
    setError(fits ? null : new Error(t("Too many files: the limit is {maxFiles}.", { maxFiles })));
    return fits;
  }

  function addFiles(files) {
    if (!hasRoomFor(files.length)) return;
    for (const file of files) {
      const entry = { id: newId(), name: file.name, file, percent: 0, sending: new AbortController() };
      change((all) => [...all, entry]);
      upload(file, (percent) => update(entry.id, { percent }), entry.sending.signal).then(
        ({ key, name, type }) => update(entry.id, { stored: { key, name, type } }),
        (error) => update(entry.id, { error }),
      );
    }
  }

  function addLink(address) {
    if (!hasRoomFor(1)) return;
    try {
      const stored = external(address);
      change((all) => [...all, { id: newId(), name: stored.name, stored }]);
      typeLink(null);
    } catch (error) {
      setError(error);
    }
  }

  function remove({ id, sending }) {
    sending?.abort();
    setError(null);
    change((all) => all.filter((each) => each.id !== id));
  }

  function choose({ target }) {
    addFiles([...target.files]);
    target.value = "";
  }

  const row = (entry) =>
    html`<li key=${entry.id} data-state=${entry.error ? "failed" : entry.stored ? "ready" : "uploading"}>
      <${Thumbnail} entry=${entry} />
      <div>
        <span class="file-name">${entry.name}</span>
        ${entry.error && html`<small role="alert">${refusalOf(entry.error).text}</small>`}
        ${entry.stored && html`<small>${entry.stored.url ?? t("Uploaded")}</small>`}
        ${!entry.error && !entry.stored && html`<${Bar} percent=${entry.percent} label=${entry.name} />`}
      </div>
      <${Button} icon="x" look="quiet" label=${t("Remove {name}", entry)} onClick=${() => remove(entry)} />
    </li>`;

  // The file input covers the drop zone, so the browser itself handles dropping, clicking and the keyboard.
  return html`<div class="file-selector">
    <ul>${selection.map(row)}</ul>
    <div class="drop-zone">
      <input type="file" multiple=${maxFiles > 1} onChange=${choose} ...${rest} />
      <${Icon} name="upload" /><span>${t("Drop or choose a file")}</span>
      <${Button} icon="link" look="quiet small" aria-expanded=${Boolean(link)} onClick=${() => typeLink(link ? null : "")}>${t("Use a link")}<//>
    </div>
    ${link && html`<${LinkInput} typed=${link.typed} type=${typeLink} add=${addLink} />`}
    <${Problem} error=${error} />
  </div>`;
}
