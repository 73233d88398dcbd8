// A form made from variable declarations. It holds what was typed, and gives typed values or says what is wrong.
import { t } from "../lib/i18n.js";
import { asText, isCollection, parseJson } from "../lib/json.js";
import { html, useId, useState } from "../lib/view.js";
import { FileSelector, selectionOf, storeValues } from "./file-selector.js";

function readJson(text) {
  try {
    return parseJson(text);
  } catch (error) {
    throw new Error(t("this is not JSON ({cause})", { cause: error.message }));
  }
}

function readNumber(typed) {
  const text = typed.normalize("NFKC").trim();
  if (!/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text) || !Number.isFinite(Number(text))) {
    throw new Error(t("write a number such as 1250.5"));
  }
  return /^-?[1-9]\d*$/.test(text) ? parseJson(text) : Number(text);
}

function readAny(text) {
  try {
    return readJson(text);
  } catch (error) {
    if (/^\s*[[{]/.test(text)) throw error;
    return text;
  }
}

const unlessBlank = (read) => (text) => (text.trim() ? read(text) : null);
const same = (value) => value;
const json = (value) => JSON.stringify(value, null, 2);

/** For each type: the draft of no value, the draft of a value, and the value of a draft. */
const TYPES = {
  string: ["", asText, same],
  number: ["", asText, unlessBlank(readNumber)],
  boolean: [false, Boolean, same],
  object: ["", json, unlessBlank(readJson)],
  array: ["", json, unlessBlank(readJson)],
  any: ["", json, unlessBlank(readAny)],
  password: ["", () => "", same],
  file: [[], selectionOf, storeValues],
};

/** Declarations for values that came with none, such as a tool call's arguments. */
export function declarationsFor(values) {
  const typeOf = (value) => (value === null || isCollection(value) ? "any" : typeof value === "object" ? "number" : typeof value);
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [key, { type: typeOf(value) }]));
}

function Control({ declaration: { type = "any", maxFiles = 5 }, draft, change, ...rest }) {
  const typed = { value: draft, onInput: (event) => change(() => event.target.value), ...rest };
  switch (type) {
    case "file":
      return html`<${FileSelector} selection=${draft} change=${change} maxFiles=${maxFiles} ...${rest} />`;
    case "boolean":
      return html`<input type="checkbox" role="switch" checked=${draft} onChange=${() => change((on) => !on)} ...${rest} />`;
    case "number":
      return html`<input type="text" inputmode="decimal" ...${typed} />`;
    case "password":
      return html`<input type="password" autocomplete="new-password" ...${typed} />`;
    case "string":
      return html`<textarea rows="1" ...${typed} />`;
    default: {
      const placeholder = { object: '{"key": "value"}', array: '["a", "b"]', any: t("JSON, or plain text") }[type];
      return html`<textarea class="mono" rows="1" spellcheck=${false} placeholder=${placeholder} ...${typed} />`;
    }
  }
}

/** `children` is given the id for its control. */
export function Field({ label, required, hint, children }) {
  const id = useId();
  return html`<div class="field">
    <div class="field-head">
      <label for=${id}>${label}</label>
      ${required && html`<span class="required">${t("required")}</span>`}
      ${hint && html`<code>${hint}</code>`}
    </div>
    ${children(id)}
  </div>`;
}

/** Fields start from `values`, else from their defaults. `read()` gives those that were edited. */
export function useFields(declarations, values = {}) {
  const [edits, setEdits] = useState(new Map());
  const entries = Object.entries(declarations);
  const typeOf = (key) => TYPES[declarations[key].type ?? "any"];
  const initial = (key) => (Object.hasOwn(values, key) ? values[key] : declarations[key].default) ?? null;

  function draftOf(key, drafts) {
    const [blank, show] = typeOf(key);
    return drafts.get(key) ?? (initial(key) === null ? blank : show(initial(key)));
  }

  function read() {
    // A switch cannot show "no value", so one that was left alone means what it shows.
    const given = entries.filter(([key, { type }]) => edits.has(key) || (type === "boolean" && initial(key) === null));
    return Object.fromEntries(
      given.map(([key, { label = key }]) => {
        try {
          return [key, typeOf(key)[2](draftOf(key, edits))];
        } catch (error) {
          throw new Error(`${label}: ${error.message}`);
        }
      }),
    );
  }

  const view = entries.map(([key, declaration]) => {
    const change = (update) => setEdits((before) => new Map(before).set(key, update(draftOf(key, before))));
    return html`<${Field} key=${key} label=${declaration.label ?? key} required=${declaration.required} hint=${declaration.type}>
      ${(id) => html`<${Control} id=${id} name=${key} aria-required=${declaration.required} declaration=${declaration} draft=${draftOf(key, edits)} change=${change} />`}
    <//>`;
  });
  return { view, read };
}
