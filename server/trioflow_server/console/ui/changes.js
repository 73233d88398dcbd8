// Before and after: of the values that a person changed, and of two texts.
import { t } from "../lib/i18n.js";
import { html, useMemo } from "../lib/view.js";
import { Icon } from "./basics.js";
import { Value } from "./value.js";
import "../vendor/diff/diff.js";

const CONTEXT_LINES = 2;
const MOST_EDITS = 2000;

export const Changes = ({ changes }) =>
  changes?.length > 0 &&
  html`<ul class="changes">
    ${changes.map(
      ({ kind, name, before, after }) => html`<li data-key=${name}>
        <code>${kind === "output" ? t("Output") : name}</code>
        <del><${Value} value=${before} bare=${false} /></del><${Icon} name="chevron-right" /><ins><${Value} value=${after} bare=${false} /></ins>
      </li>`,
    )}
  </ul>`;

export function Difference({ before, after }) {
  const patch = useMemo(() => Diff.structuredPatch("", "", before, after, "", "", { context: CONTEXT_LINES, maxEditLength: MOST_EDITS }), [before, after]);
  if (!patch) return html`<p class="hint">${t("The two texts differ in too many lines to compare.")}</p>`;
  const line = (text) => text[0] !== "\\" && html`<${{ "-": "del", "+": "ins" }[text[0]] ?? "span"}>${text}<//>`;
  return html`<pre class="difference" tabindex="0">${patch.hunks.map(({ oldStart, lines }) => [html`<small>${t("Line {line}", { line: oldStart })}</small>`, lines.map(line)])}</pre>`;
}
