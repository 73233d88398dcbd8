// A form made from variable declarations. It holds what was typed, and gives typed values or says what is wrong.
import { useDraft } from "../lib/drafts.js";
import { t } from "../lib/i18n.js";
import { fieldProblem } from "../lib/refusals.js";
import { html, useEffect, useId, useLayoutEffect, useRef } from "../lib/view.js";
import { Button, ServerMessage, Windowed } from "./basics.js";
import { itemType, typeLabel, typeOf } from "./field-types.js";
import { FileSelector, storableSelection } from "./file-selector.js";
import { Value } from "./value.js";

const ROWS_SHOWN = 20;
const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/** A box that shows one line takes Enter as such a box does. Shift+Enter starts a second line. */
const onEnter = (act) => (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target.value.includes("\n")) return;
  event.preventDefault();
  act(event);
};

function ListEditor({ declaration, rows, change, id, name, label, ...rest }) {
  const list = useRef(null);
  const added = useRef(false);
  useLayoutEffect(() => {
    if (added.current) list.current.querySelector(".row:last-of-type > :first-child").focus();
    added.current = false;
  });
  function add() {
    added.current = true;
    change((all) => [...(all.length ? all : [""]), ""]);
  }
  const shown = rows.length ? rows : [""];
  function row([index, text]) {
    const itemName = t("{label}, item {position}", { label, position: index + 1 });
    return html`<div class="row" key=${index}>
      <${Control} declaration=${{ type: itemType(declaration) }} draft=${text} change=${(update) => change(() => shown.with(index, update(text)))}
        onKeyDown=${onEnter(add)} ...${index ? { "aria-label": itemName } : { id, name, ...rest }} />
      <${Button} icon="x" look="quiet" label=${t("Remove item {position}", { position: index + 1 })} onClick=${() => change((all) => all.toSpliced(index, 1))} />
    </div>`;
  }
  return html`<div class="list-editor" ref=${list}>
    <${Windowed} items=${[...shown.entries()]} size=${ROWS_SHOWN} fromEnd>${row}<//>
    <${Button} icon="plus" look="quiet small" onClick=${add}>${t("Add an item")}<//>
  </div>`;
}

function Control({ declaration, draft, change, label, ...rest }) {
  const { type = "any", maxFiles = 5 } = declaration;
  const typed = { value: draft, onInput: ({ target: { value } }) => change(() => value), ...rest };
  switch (type) {
    case "file":
      return html`<${FileSelector} selection=${draft} change=${change} maxFiles=${maxFiles} ...${rest} />`;
    case "array":
      return html`<${ListEditor} declaration=${declaration} rows=${draft} change=${change} label=${label} ...${rest} />`;
    case "boolean":
      return html`<input type="checkbox" role="switch" checked=${draft} onChange=${() => change((on) => !on)} ...${rest} />`;
    case "number":
      return html`<input type="text" inputmode="decimal" ...${typed} />`;
    case "password":
      return html`<input type="password" autocomplete="new-password" ...${typed} />`;
    case "string":
      return html`<textarea rows="1" onKeyDown=${onEnter(({ target }) => target.form?.requestSubmit())} ...${typed} />`;
    default: {
      const placeholder = type === "object" ? '{"key": "value"}' : t("JSON, or plain text");
      const startsJson = /^\s*[[{]/.test(draft);
      return html`<textarea class="mono" rows="1" spellcheck=${false} placeholder=${placeholder}
        onKeyDown=${startsJson ? undefined : onEnter(({ target }) => target.form?.requestSubmit())} ...${typed} />`;
    }
  }
}

/** `children` is given the id for its control. */
export function Field({ label, required, hint, problem, detail, children }) {
  const id = useId();
  return html`<div class="field">
    <div class="field-head">
      <label for=${id}>${label}</label>
      ${required && html`<span class="required">${t("required")}</span>`}
      ${hint && html`<span class="type">${hint}</span>`}
    </div>
    ${children(id)}
    ${problem && html`<p class="field-problem" id="${id}-problem">${problem}</p>`}
    ${detail && html`<${ServerMessage} text=${detail} />`}
  </div>`;
}

/**
 * Fields follow `values`, else their defaults, until they are edited. `error` is that of the last attempt to send,
 * and marks the fields that it names. With a `draftKey`, edits are kept as a draft.
 */
export function useFields(declarations, { values = {}, error, draftKey } = {}) {
  const keys = Object.keys(declarations);
  const labelOf = (key) => declarations[key]?.label ?? key;
  const initial = (key) => (Object.hasOwn(values, key) ? values[key] : declarations[key].default) ?? null;
  const untouched = (key) => (initial(key) === null ? typeOf(declarations[key]).blank : typeOf(declarations[key]).show(initial(key)));

  const storable = (all) =>
    all
      .filter(({ type }) => type !== "password")
      .map((edit) => (edit.type === "file" ? { ...edit, draft: storableSelection(edit.draft) } : edit));
  const [edits, setEdits] = useDraft(draftKey, [], storable);
  const editOf = (key, all = edits) => all.find((edit) => edit.key === key && edit.type === declarations[key].type);
  const draftOf = (key, all) => editOf(key, all)?.draft ?? untouched(key);

  const changer = (key) => (update) =>
    setEdits((before) => {
      const draft = update(draftOf(key, before));
      const others = before.filter((edit) => edit.key !== key);
      const { type } = declarations[key];
      const began = editOf(key, before)?.began ?? untouched(key);
      // A switch cannot show "no value", so only switching it on and off again can say "no".
      const isBack = isSame(draft, untouched(key)) && !(type === "boolean" && initial(key) === null);
      return isBack ? others : [...others, { key, type, draft, began }];
    });

  function read(chosen, checksRequired) {
    const errors = [];
    const valueOf = (key) => {
      try {
        return editOf(key) || ["boolean", "file"].includes(declarations[key].type) ? typeOf(declarations[key]).read(draftOf(key)) : initial(key);
      } catch ({ message }) {
        errors.push({ field: key, message });
      }
    };
    const found = Object.fromEntries(chosen.map((key) => [key, valueOf(key)]));
    if (!errors.length) return found;
    // The server will not see this attempt, so what it would say of blank fields is said here as well.
    const isBlank = (key) => found[key] === null || found[key]?.trim?.() === "" || (declarations[key].type === "file" && found[key]?.length === 0);
    const missing = chosen.filter((key) => checksRequired && declarations[key].required && isBlank(key));
    throw Object.assign(new Error(), { errors: [...errors, ...missing.map((field) => ({ field, code: "required" }))] });
  }

  const formId = useId();
  useEffect(() => {
    const first = error && document.querySelector(`[data-form="${formId}"][aria-invalid="true"]`);
    first?.focus({ preventScroll: true });
    first?.scrollIntoView({ block: "center" });
  }, [error]);

  const view = keys.map((key) => {
    const declaration = declarations[key];
    const problem = error?.errors?.find(({ field }) => field === key);
    const { text, detail } = problem ? fieldProblem(problem, declaration) : {};
    const isOvertaken = editOf(key) && declaration.type !== "file" && !isSame(editOf(key).began, untouched(key));
    return html`<${Field} key=${key} label=${labelOf(key)} required=${declaration.required} hint=${typeLabel(declaration.type)} problem=${text} detail=${detail}>
      ${(id) => html`<${Control} id=${id} name=${key} label=${labelOf(key)} data-form=${formId} declaration=${declaration} draft=${draftOf(key)} change=${changer(key)}
          aria-required=${declaration.required} aria-invalid=${Boolean(problem)} aria-describedby=${problem && `${id}-problem`} />
        ${isOvertaken && html`<div class="note" role="status">${t("Changed meanwhile to")} <${Value} value=${initial(key)} bare=${false} /></div>`}`}
    <//>`;
  });
  return {
    view,
    labelOf,
    /** Every value that is shown. */
    read: ({ checksRequired = true } = {}) => read(keys, checksRequired),
    /** Only the values that were changed. */
    changes: () => read(keys.filter((key) => editOf(key)), true),
    /** Drops the edits of the fields that `isSpent` picks by key. */
    forget: (isSpent) => setEdits((before) => before.filter(({ key }) => !isSpent(key))),
  };
}
