// A plain text area, laid over a coloured and numbered copy of its text.
import { t } from "../lib/i18n.js";
import { html, useMemo } from "../lib/view.js";

const TOKEN = /((?<=^|\s)#.*|"(?:[^"\\]|\\.)*"|(?<![\p{L}\d])'[^']*'|(?<![\p{L}\w])[\p{L}\w]+(?=:(?:\s|$))|\b[A-Z][A-Z_\d]{2,}\b)/u;

function kindOf(token) {
  if (token.startsWith("#")) return "comment";
  return /^["']/.test(token) ? "string" : /^[A-Z_\d]+$/.test(token) ? "constant" : "key";
}

const Line = ({ text, severity, note }) =>
  useMemo(
    () => html`<div data-marked=${Boolean(severity)} data-severity=${severity} data-note=${note}>${text.split(TOKEN).map((piece, index) => (index % 2 ? html`<span class=${kindOf(piece)}>${piece}</span>` : piece))}</div>`,
    [text, severity, note],
  );

export const showLine = (area, line) => area.previousElementSibling.children[line - 1]?.scrollIntoView({ block: "center", inline: "start" });

export function selectLine(area, line) {
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
  area.focus({ preventScroll: true });
  area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  showLine(area, line);
}

/** `marks` maps line numbers, from 1, to a `severity` and perhaps a `note` to show at the line's end. */
export const CodeArea = ({ area, text, change, marks, readOnly }) =>
  html`<div class="code-area">
    <pre aria-hidden="true">${text.split(/\r?\n/).map((line, index) => html`<${Line} text=${line} ...${marks.get(index + 1)} />`)}</pre>
    <textarea ref=${area} aria-label=${t("Definition")} wrap="off" spellcheck=${false} autocapitalize="off" readOnly=${readOnly} value=${text} onInput=${(event) => change(event.target.value)} />
  </div>`;
