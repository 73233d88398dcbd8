// One run: its graph, its timeline, and beside them what needs a person.
import { forgetDefinitions, namesIn, useDefinition } from "../lib/definitions.js";
import { duration, shortId, versionOf } from "../lib/format.js";
import { useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { actorName } from "../lib/labels.js";
import { link } from "../lib/router.js";
import { useIsAdmin } from "../lib/session.js";
import { html, useRef, useState } from "../lib/view.js";
import { Labels } from "../lists/filter-bar.js";
import { ArtifactLink } from "../run/artifacts.js";
import { Pause, Recallable, RunControls } from "../run/controls.js";
import { useRun } from "../run/live.js";
import { Following, Timeline } from "../run/timeline.js";
import { Usage } from "../run/usage.js";
import { Forking } from "../run/versions/forking.js";
import { useLineage } from "../run/versions/lineage.js";
import { Migrating } from "../run/versions/migrating.js";
import { TaskList } from "../tasks/task-list.js";
import { Ago, Button, Icon, Loaded, PageHead, Problem, Status, Windowed } from "../ui/basics.js";
import { Graph } from "../ui/graph.js";
import { Value } from "../ui/value.js";

const Section = ({ name, title, children }) => html`<section class="panel padded" data-section=${name}><h2>${title}</h2>${children}</section>`;

function Variables({ variables, changed }) {
  const entries = Object.entries(variables);
  if (!entries.length) return null;
  return html`<${Section} name="variables" title=${t("Variables")}>
    <dl class="value">
      <${Windowed} items=${entries} size=${50}>
        ${([key, value]) => html`<div key=${key} data-key=${key} data-changed=${changed.has(key)}><dt>${key}</dt><dd><${Value} value=${value} bare=${false} /></dd></div>`}
      <//>
    </dl>
  <//>`;
}

function Side({ run, instance, transcript, reload }) {
  const artifacts = [...transcript.artifacts.values()];
  const origin = ({ processInstId, flowId }) => processInstId !== run.processInstId && html`<a href=${link("runs", processInstId)}>${flowId}</a>`;
  return html`<aside class="run-side">
    <${Windowed} items=${run.pauses} size=${5}>${(pause) => html`<${Pause} key=${pause.processInstId} run=${run} pause=${pause} onDone=${reload} />`}<//>
    <${TaskList} tasks=${run.tasks} size=${20} origin=${origin} onAnswered=${reload} />
    ${run.recallable.map((task) => html`<${Recallable} key=${task.confirmId} run=${run} task=${task} onDone=${reload} />`)}
    ${artifacts.length > 0 &&
    html`<${Section} name="artifacts" title=${t("Artifacts")}>
      <${Windowed} items=${artifacts} size=${20}>${(event) => html`<${ArtifactLink} key=${event.seq} event=${event} />`}<//>
    <//>`}
    <${Variables} variables=${run.variables} changed=${instance.changedVariables} />
    ${run.usage.calls > 0 && html`<${Section} name="usage" title=${t("Tokens and cost")}><${Usage} usage=${run.usage} /><//>`}
  </aside>`;
}

const Legend = () =>
  html`<ul class="legend">
    <li data-state="taken">${t("Taken")}</li><li data-state="predicted">${t("Predicted")}</li><li data-state="moved">${t("Rerouted")}</li>
  </ul>`;

function Connection({ status }) {
  const label = { connecting: t("Connecting…"), open: t("Live"), lost: t("Connection lost. Reconnecting…") }[status];
  return label && html`<span class="connection" role="status" data-state=${status}><i class="dot" />${label}</span>`;
}

/** Only a root can be forked or migrated, and a chat's turn cannot. */
function VersionControls({ run, definition, instance, selected, reload }) {
  const [dialog, setDialog] = useState(null);
  if (!useIsAdmin() || run.parentInstId || !definition || definition.chat) return null;
  const close = () => setDialog(null);
  function onMigrated() {
    close();
    reload();
  }
  return html`<${Button} icon="git-fork" disabled=${!instance.stepsOf.size} onClick=${() => setDialog("fork")}>${t("Fork")}<//>
    ${!run.endedAt && html`<${Button} icon="git-commit-horizontal" onClick=${() => setDialog("migrate")}>${t("Migrate")}<//>`}
    ${dialog === "fork" && html`<${Forking} run=${run} definition=${definition} instance=${instance} selected=${selected} onClose=${close} />`}
    ${dialog === "migrate" && html`<${Migrating} run=${run} definition=${definition} onDone=${onMigrated} onClose=${close} />`}`;
}

function Run({ run, transcript, connection, reload }) {
  const id = run.processInstId;
  const definition = useDefinition(id, run.processDefId);
  const [selected, select] = useState(null);
  const instance = transcript.instanceOf(run);
  const lineage = useLineage(run);
  const original = lineage.value?.original;
  if (lineage.value) instance.followMigrations(lineage.value.migrations);
  if (original) instance.kept = new Set(Object.keys(run.outputs));
  const name = definition.value?.name ?? run.flowId;
  useTitle(name);

  const parent = run.canSeeParent ? { title: t("Parent run"), href: link("runs", run.parentInstId) } : { title: t("Runs"), href: link("runs") };
  const facts = html`<span class="facts">
    <code title=${id}>${shortId(id)}</code>
    <a href=${link("flows", run.flowId)} title=${run.processDefId}><${Icon} name="git-commit-horizontal" />${versionOf(run.processDefId)}</a>
    ${original && html`<a href=${link("runs", original)}><${Icon} name="git-fork" />${t("Forked from {id}", { id: shortId(original) })}</a>`}
    <span><${Icon} name="user" />${actorName(run.startedBy, run.impersonator)}</span>
    <span><${Icon} name="clock" /><${Ago} at=${run.startedAt} /></span>
    ${run.endedAt && html`<span><${Icon} name="timer" />${duration(run.endedAt - run.startedAt)}</span>`}
  </span>`;
  return html`<${PageHead} parent=${parent} title=${html`<span>${name}</span><${Status} ...${run} escalated=${run.tasks.some((task) => task.escalation)} />`} lead=${facts}>
      <${VersionControls} run=${run} definition=${definition.value} instance=${instance} selected=${selected} reload=${reload} />
      <${RunControls} run=${run} onDone=${reload} />
    <//>
    <${Labels} labels=${run.labels} section="runs" filters=${{}} />
    <${Problem} error=${connection.error} />
    <${Problem} error=${lineage.error} retry=${lineage.reload} />
    <${Loaded} from=${definition}>
      ${(flow) => html`<div class="run">
        <section class="panel run-graph">
          <${Graph} definition=${flow} instance=${instance} selected=${selected} onSelect=${select} />
          <${Legend} />
        </section>
        <section class="panel run-timeline" aria-label=${t("Timeline")} data-last-event=${connection.lastSeq}>
          <header>
            <h2>${t("Timeline")}</h2>
            ${selected && html`<${Button} icon="x" look="small" title=${t("Show all")} onClick=${() => select(null)}>${namesIn(flow)(selected)}<//>`}
            <${Connection} status=${connection.status} />
          </header>
          <${Following} key=${selected}><${Timeline} instance=${instance} definition=${flow} only=${selected} /><//>
        </section>
        <${Side} run=${run} instance=${instance} transcript=${transcript} reload=${reload} />
      </div>`}
    <//>`;
}

/** Nothing of such a run can be read, not even its definition. */
function SetAsideRun({ run, reload }) {
  useTitle(run.flowId);
  return html`<${PageHead} parent=${{ title: t("Runs"), href: link("runs") }} title=${html`<span>${run.flowId}</span><${Status} ...${run} />`}
      lead=${html`<code>${run.processInstId}</code>`}>
      <${RunControls} run=${run} onDone=${reload} />
    <//>
    <${Problem} error=${{ message: run.error }} />`;
}

export function RunPage({ id }) {
  const { state, ...live } = useRun(id);
  const version = useRef(null);
  if (version.current && version.current !== state.value.version) forgetDefinitions();
  version.current = state.value?.version;
  return html`<div class="page filling wide">
    <${Loaded} from=${state}>${(run) => html`<${run.reasonCode === "set_aside" ? SetAsideRun : Run} key=${run.version} run=${run} reload=${state.reload} ...${live} />`}<//>
  </div>`;
}
