import { ChangedParts } from "../../editor/versions.js";
import { get, path } from "../../lib/api.js";
import { activityIn } from "../../lib/definitions.js";
import { dateTime, versionOf } from "../../lib/format.js";
import { useCommand, useLoad } from "../../lib/hooks.js";
import { t } from "../../lib/i18n.js";
import { html, useState } from "../../lib/view.js";
import { Picker } from "../../tasks/operating.js";
import { Dialog, Loaded } from "../../ui/basics.js";
import { useFields } from "../../ui/fields.js";
import { PreviewedForm, StepNames } from "./dry-run.js";

function Plan({ run, definition, version, differences, onDone }) {
  const command = useCommand();
  const [renames, setRenames] = useState({});
  const fields = useFields({ variables: { type: "object", label: t("Variables") } }, { error: command.error });
  const addsVariable = differences.some(({ part, flowId, before }) => part === "variable" && flowId === run.flowId && before === null);
  const activities = differences.filter(({ part, flowId }) => part === "activity" && flowId === run.flowId);
  const [removed, added] = [activities.filter(({ after }) => after === null), activities.filter(({ before }) => before === null)];
  const nameOf = (id) => added.find(({ name }) => name === id)?.after.name ?? activityIn(definition, id)?.name ?? id;
  const names = (steps) => steps.map(({ processInstId, activityId }) => (processInstId === run.processInstId ? nameOf(activityId) : activityId));
  const titles = {
    standing: t("Stays as it is"),
    restarted: t("Starts again, with a new task or timer"),
    cancelled: t("Is cancelled"),
    removed: t("Finished, and not in the new version"),
    started: t("Starts at once"),
    skipped: t("New, and already passed, so it does not run"),
  };
  const outcome = (reply) => Object.entries(titles).map(([name, title]) => html`<${StepNames} name=${name} title=${title} names=${names(reply[name])} />`);
  const rename = ({ name }) =>
    html`<${Picker} key=${name} label=${t("“{name}” is now", { name: nameOf(name) })} options=${[["", t("Removed")], ...added.map((each) => [each.name, nameOf(each.name)])]}
      value=${renames[name] ?? ""} change=${(to) => setRenames({ ...renames, [name]: to || undefined })} />`;
  return html`<${PreviewedForm} url=${path`instances/${run.processInstId}/migrate`} command=${command} bodyOf=${() => ({ version, renames, ...fields.changes() })} labelOf=${fields.labelOf}
    outcome=${outcome} icon="git-commit-horizontal" label=${t("Migrate")} onDone=${onDone}>
    <${ChangedParts} differences=${differences} flowId=${run.flowId} />
    ${added.length > 0 && removed.map(rename)}
    ${addsVariable && html`${fields.view}<p class="hint">${t("Values for new variables, as JSON. A value can be a template over the old ones.")}</p>`}
  <//>`;
}

function Target({ run, version, ...rest }) {
  const changes = useLoad(() => get(path`flows/${run.flowId}/versions/${run.version}/changes?to=${version}`), []);
  return html`<${Loaded} from=${changes}>${(differences) => html`<${Plan} run=${run} version=${version} differences=${differences} ...${rest} />`}<//>`;
}

export function Migrating({ run, definition, onDone, onClose }) {
  const versions = useLoad(() => get(path`flows/${run.flowId}/versions`), []);
  const [chosen, choose] = useState(null);
  const label = ({ processDefId, latest, deployedAt }) => [versionOf(processDefId), latest && t("Latest"), deployedAt && dateTime(deployedAt)].filter(Boolean).join(" · ");
  function content(all) {
    const others = all.filter(({ version }) => version !== run.version);
    if (!others.length) return html`<p class="hint">${t("This flow has no other version.")}</p>`;
    const { version } = others.find((each) => each.version === chosen) ?? others[0];
    return html`${all[0].latest && all[0].version === run.version && html`<p class="note">${t("This run is already on the latest version.")}</p>`}
      <${Picker} label=${t("To version")} options=${others.map((each) => [each.version, label(each)])} value=${version} change=${choose} />
      <${Target} key=${run.version + version} run=${run} definition=${definition} version=${version} onDone=${onDone} />`;
  }
  return html`<${Dialog} title=${t("Migrate this run")} onClose=${onClose}><${Loaded} from=${versions}>${content}<//><//>`;
}
