import { path } from "../../lib/api.js";
import { activityIn, namesIn } from "../../lib/definitions.js";
import { shortId } from "../../lib/format.js";
import { useCommand } from "../../lib/hooks.js";
import { t } from "../../lib/i18n.js";
import { go, link } from "../../lib/router.js";
import { html, useState } from "../../lib/view.js";
import { Picker } from "../../tasks/operating.js";
import { Dialog } from "../../ui/basics.js";
import { useFields } from "../../ui/fields.js";
import { PreviewedForm, StepNames } from "./dry-run.js";

/** The activities that have started, and after a migration only those that have started since. */
function reached(run, { migrations, stepsOf }) {
  if (!migrations.length) return [...new Set([...Object.keys(run.outputs), ...stepsOf.keys()])];
  return [...stepsOf.keys()].filter((id) => stepsOf.get(id).at(-1).firstEvent.seq > migrations.at(-1).lastEventId);
}

/** `selected` is the activity that is chosen on the graph. */
export function Forking({ run, definition, instance, selected, onClose }) {
  const starts = reached(run, instance).filter((id) => activityIn(definition, id) && !(activityIn(definition, id).type === "START" && activityIn(definition, id).group));
  return html`<${Dialog} title=${t("Fork this run")} onClose=${onClose}>
    ${instance.migrations.length > 0 && html`<p class="hint">${t("This run was migrated, and can be forked only from a step that has started since.")}</p>`}
    ${starts.length > 0 && html`<${ForkForm} run=${run} definition=${definition} starts=${starts} selected=${selected} />`}
  <//>`;
}

function ForkForm({ run, definition, starts, selected }) {
  const nameOf = namesIn(definition);
  const [from, setFrom] = useState(starts.includes(selected) ? selected : (starts.findLast((id) => activityIn(definition, id).type !== "END") ?? starts[0]));
  const command = useCommand();
  // The fork has the values of an earlier moment, which the page does not know. So a field starts blank, and not at today's value.
  const declared = Object.entries(definition.variables ?? {}).filter(([key]) => Object.hasOwn(run.variables, key));
  const fields = useFields(Object.fromEntries(declared.map(([key, each]) => [key, { ...each, default: null, required: false }])), { error: command.error });
  const names = (steps) => steps.map(({ activityId }) => nameOf(activityId));

  const outcome = ({ kept, started, asks, relatives }) =>
    html`<${StepNames} name="kept" title=${t("Kept, and not run again")} names=${names(kept)} />
      <${StepNames} name="started" title=${t("Starts at once")} names=${names(started)} />
      <${StepNames} name="asks" title=${t("Effects already made, which a person must allow again")}
        names=${asks.map(({ activityId, call, succeeded }) => `${nameOf(activityId)} (${succeeded ? call : `${call}, ${t("The outcome is unknown")}`})`)} />
      ${relatives.length > 0 &&
      html`<p class="note"><span>
        ${t("The fork cannot see what these runs of the same case do. So every new effect will ask a person first, in the fork and in them, even after one has ended. If the fork is to replace a live one, terminate that first:")}
        ${relatives.map((id) => html` <a href=${link("runs", id)}>${shortId(id)}</a>`)}
      </span></p>`}`;

  return html`<${PreviewedForm} url=${path`instances/${run.processInstId}/fork`} command=${command} bodyOf=${() => ({ from, variables: fields.changes() })} labelOf=${fields.labelOf}
    outcome=${outcome} icon="git-fork" label=${t("Fork")} onDone=${({ processInstId }) => go(link("runs", processInstId))}>
    <p class="hint">${t("Makes a new run, which is this one as it was when the step last started.")}</p>
    <${Picker} label=${t("From")} options=${starts.map((id) => [id, nameOf(id)])} value=${from} change=${setFrom} />
    ${declared.length > 0 && html`<p class="hint">${t("A variable that you leave untouched keeps the value that it had then.")}</p>`}
    ${fields.view}
  <//>`;
}
