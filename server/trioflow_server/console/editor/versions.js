// A flow's versions: how each differs from the latest, and deploying one again.
import { get, path, request } from "../lib/api.js";
import { dateTime, versionOf } from "../lib/format.js";
import { useCommand, useLoad } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { useIsAdmin } from "../lib/session.js";
import { html, useState } from "../lib/view.js";
import { SendButton } from "../tasks/operating.js";
import { Dialog, Loaded, Problem, Windowed } from "../ui/basics.js";
import { Difference } from "../ui/changes.js";

const partLabel = (part) => ({ setting: t("Setting"), variable: t("Variable"), activity: t("Step"), route: t("Routes from") })[part];

/** `differences` are those that the API lists between two versions of the flow `flowId`. */
export function ChangedParts({ differences, flowId }) {
  function part({ flowId: within, part, name, before, after }) {
    const [tone, change] = before === null ? ["completed", t("Added")] : after === null ? ["failed", t("Removed")] : ["paused", t("Modified")];
    return html`<li><span class="badge" data-tone=${tone}>${change}</span>${partLabel(part)} <code>${within === flowId ? name : `${within}.${name}`}</code></li>`;
  }
  return html`<ul class="changed-parts">${differences.map(part)}</ul>`;
}

function Comparison({ flow, version, latest, onRestored, onOvertaken }) {
  const url = path`flows/${flow.flowId}/versions/${version.version}`;
  const changes = () => (latest ? get(path`flows/${flow.flowId}/versions/${latest.version}/changes?to=${version.version}`) : []);
  const loaded = useLoad(() => Promise.all([get(url), changes()]), [latest?.version]);
  const command = useCommand();
  const isAdmin = useIsAdmin();
  const restore = () =>
    command.perform(async () => {
      try {
        onRestored(await request("POST", `${url}/deploy`, undefined, { "If-Match": flow.etag }));
      } catch (error) {
        if (error.code !== "flow_changed") throw error;
        onOvertaken();
        throw new Error(t("Someone has just deployed this flow, so nothing was restored. Check the difference again."));
      }
    });
  return html`<${Loaded} from=${loaded}>
    ${([{ source }, differences]) => html`<p class="hint">${t("Restoring would take out the lines marked −, and put in those marked +. Runs under way stay on their own version.")}</p>
      <${ChangedParts} differences=${differences} flowId=${flow.flowId} />
      ${differences.some(({ flowId }) => flowId !== flow.flowId) && html`<p class="note">${t("Only this flow is restored. The flows that it calls stay as they are now.")}</p>`}
      <${Difference} before=${flow.source} after=${source} />
      <${Problem} error=${command.error} />
      ${isAdmin && html`<div class="row"><${SendButton} icon="history" look="primary" disabled=${command.busy || source === flow.source} send=${restore}>${t("Restore this version")}<//></div>`}`}
  <//>`;
}

export function Versions({ flowId, onRestored, onClose }) {
  const loaded = useLoad(() => Promise.all([get(path`flows/${flowId}`), get(path`flows/${flowId}/versions`)]), []);
  const [chosen, choose] = useState(null);
  function content([flow, versions]) {
    const latest = versions.find((each) => each.latest);
    const shown = versions.find(({ version }) => version === chosen) ?? versions.find((each) => each !== latest) ?? latest;
    const item = (each) =>
      html`<button key=${each.version} type="button" aria-pressed=${each === shown} onClick=${() => choose(each.version)}>
        <span><code title=${each.version}>${versionOf(each.processDefId)}</code> ${each.latest && html`<span class="badge" data-tone="completed">${t("Latest")}</span>`}</span>
        <small>${each.deployedBy ? [each.deployedBy, each.deployedAt && dateTime(each.deployedAt)].filter(Boolean).join(" · ") : t("From a file, or a change to a called flow")}</small>
      </button>`;
    return html`<div class="versions">
      <div class="choices"><${Windowed} items=${versions} size=${30}>${item}<//></div>
      <div class="comparison">
        ${shown === latest
          ? html`<p class="hint">${t("New runs start on this version.")}</p><pre class="difference" tabindex="0">${flow.source}</pre>`
          : html`<${Comparison} key=${shown.version} flow=${flow} version=${shown} latest=${latest} onRestored=${onRestored}
              onOvertaken=${() => (choose(shown.version), loaded.reload())} />`}
      </div>
    </div>`;
  }
  return html`<${Dialog} wide title=${t("Versions")} onClose=${onClose}><${Loaded} from=${loaded}>${content}<//><//>`;
}
