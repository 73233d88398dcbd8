// The list of flows, and one flow with the form that starts it.
import { get, path, query } from "../lib/api.js";
import { dateTime, versionOf } from "../lib/format.js";
import { useCommand, useFlows, useLoad, useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { go, link } from "../lib/router.js";
import { useIsAdmin } from "../lib/session.js";
import { html, useState } from "../lib/view.js";
import { Button, Dialog, Empty, Form, Icon, Loaded, PageHead, Problem } from "../ui/basics.js";
import { Field, useFields } from "../ui/fields.js";
import { Graph } from "../ui/graph.js";
import { newChatLink } from "./chats.js";

const inputsOf = ({ variables }) => Object.entries(variables).filter(([, { internal }]) => !internal);

const FlowCard = ({ flow }) =>
  html`<article class="panel flow-card">
    <span class="tile"><${Icon} name="workflow" /></span>
    <h2><a class="covering" href=${link("flows", flow.flowId)}>${flow.name ?? flow.flowId}</a></h2>
    <p>${flow.description}</p>
    <footer><code>${flow.flowId}</code><span class="tag">${flow.broken ? t("Broken") : versionOf(flow.processDefId)}</span></footer>
  </article>`;

function NewFlow({ flows, onClose }) {
  const [id, setId] = useState("");
  const exists = flows.some(({ flowId }) => flowId === id.trim());
  return html`<${Dialog} title=${t("New flow")} onClose=${onClose}>
    <${Form} onSubmit=${() => go(link("flows", id.trim(), "new"))}>
      <${Field} label=${t("Flow id")}>${(control) => html`<input id=${control} type="text" value=${id} onInput=${(event) => setId(event.target.value)} />`}<//>
      <${Problem} error=${exists && { message: t("A flow with this id exists.") }} />
      <${Button} type="submit" look="primary" disabled=${exists || !id.trim()}>${t("Open the editor")}<//>
    <//>
  <//>`;
}

export function FlowsPage() {
  const flows = useFlows();
  const [creating, setCreating] = useState(false);
  useTitle(t("Flows"));
  return html`<div class="page">
    <${PageHead} title=${t("Flows")} lead=${t("Choose a flow to start it or to read its definition.")}>
      ${useIsAdmin() && html`<${Button} icon="plus" disabled=${!flows.value} onClick=${() => setCreating(true)}>${t("New flow")}<//>`}
    <//>
    <${Loaded} from=${flows}>
      ${(items) =>
        items.length
          ? html`<div class="flow-grid">${items.map((flow) => html`<${FlowCard} key=${flow.flowId} flow=${flow} />`)}</div>`
          : html`<${Empty} icon="workflow" title=${t("No flows yet")} />`}
    <//>
    ${creating && html`<${NewFlow} flows=${flows.value} onClose=${() => setCreating(false)} />`}
  </div>`;
}

const shapeOf = (flow) => JSON.stringify(inputsOf(flow).map(([key, { type, items }]) => [key, type, items]));

function StartForm({ flow, reload }) {
  const command = useCommand();
  const fields = useFields(Object.fromEntries(inputsOf(flow)), { error: command.error });
  const start = () =>
    command.perform(async (post) => {
      // Defaults are sent too, so that those of a newer version cannot take the place of what is shown.
      const variables = fields.read();
      if (shapeOf(await get(path`flows/${flow.flowId}`)) !== shapeOf(flow)) {
        reload();
        throw new Error(t("This flow was deployed again, with other fields. Check them, and start again."));
      }
      const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
      const { processInstId } = await post("instances", { flowId: flow.flowId, variables, timezone });
      go(link("runs", processInstId));
    });
  return html`<${Form} onSubmit=${start}>
    ${fields.view.length ? fields.view : html`<p class="hint">${t("This flow takes no input.")}</p>`}
    <${Problem} error=${command.error} labelOf=${fields.labelOf} />
    <${Button} type="submit" icon="play" look="primary" disabled=${command.busy}>${t("Start run")}<//>
  <//>`;
}

function Schedule({ flow: { definition, nextStartAt } }) {
  if (!definition.schedule) return null;
  const { cron, timezone = "UTC", overlap = "SKIP" } = definition.schedule;
  return html`<h2>${t("Schedule")}</h2>
    <p><code>${cron}</code> ${timezone}</p>
    <p class="hint">
      ${nextStartAt && t("Next start: {time}.", { time: dateTime(nextStartAt) })}${" "}
      ${overlap === "SKIP" && t("A start is skipped while the last scheduled run has not ended.")}
    </p>`;
}

export function FlowPage({ id }) {
  const loaded = useLoad(() => get(path`flows/${id}`), [id]);
  const name = loaded.value?.name ?? id;
  useTitle(name);
  return html`<div class="page filling">
    <${PageHead} title=${name} lead=${loaded.value?.description} parent=${{ title: t("Flows"), href: link("flows") }}>
      ${loaded.value?.chat && html`<${Button} icon="message-square" href=${newChatLink(id)}>${t("New chat")}<//>`}
      <${Button} icon="activity" href=${link("runs") + query({ flowId: id })}>${t("Its runs")}<//>
      <${Button} icon="code" href=${link("flows", id, "edit")}>${useIsAdmin() ? t("Edit") : t("Definition")}<//>
    <//>
    <${Loaded} from=${loaded}>
      ${(flow) => flow.broken ? html`<${Problem} error=${{ message: flow.broken }} />` : html`<div class="split start">
        <section class="panel padded"><${Schedule} flow=${flow} /><h2>${t("Start a run")}</h2><${StartForm} flow=${flow} reload=${loaded.reload} /></section>
        <section class="panel"><${Graph} definition=${flow.definition} /></section>
      </div>`}
    <//>
  </div>`;
}
