// A plain text area, laid over a coloured and numbered copy of its text.
import { t } from "../lib/i18n.js";
import { html, useMemo } from "../lib/view.js";

const TOKEN = /((?<=^|\s)#.*|"(?:[^"\\]|\\.)*"|(?<![\p{L}\d])'[^']*'|(?<![\p{L}\w])[\p{L}\w]+(?=:(?:\s|$))|\b[A-Z][A-Z_\d]{2,}\b)/u;

function kindOf(token) {
  if (token.startsWith("#")) return "comment";
  return /^["']/.test(token) ? "string" : /^[A-Z_\d]+$/.test(token) ? "constant" : "key";
}

const Line = ({ text, marked }) =>
  useMemo(
    () => html`<div data-marked=${marked}>${text.split(TOKEN).map((piece, index) => (index % 2 ? html`<span class=${kindOf(piece)}>${piece}</span>` : piece))}</div>`,
    [text, marked],
  );

export function selectLine(area, line) {
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
  area.focus({ preventScroll: true });
  area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  area.previousElementSibling.children[line - 1]?.scrollIntoView({ block: "center", inline: "start" });
}

/** `marked` holds line numbers, from 1. */
export const CodeArea = ({ area, text, change, marked, readOnly }) =>
  html`<div class="code-area">
    <pre aria-hidden="true">${text.split(/\r?\n/).map((line, index) => html`<${Line} text=${line} marked=${marked.has(index + 1)} />`)}</pre>
    <textarea ref=${area} aria-label=${t("Definition")} wrap="off" spellcheck=${false} autocapitalize="off" readOnly=${readOnly} value=${text} onInput=${(event) => change(event.target.value)} />
  </div>`;
