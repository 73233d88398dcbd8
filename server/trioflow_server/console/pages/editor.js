// A definition as text. The server checks it as it is typed, and deploys it as a new version.
import { get, path, request } from "../lib/api.js";
import { versionOf } from "../lib/format.js";
import { useCommand, useLoad, useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { go, link } from "../lib/router.js";
import { useIsAdmin } from "../lib/session.js";
import { html, useEffect, useRef, useState } from "../lib/view.js";
import { Button, Icon, Loaded, PageHead, Problem } from "../ui/basics.js";
import { CodeArea, selectLine } from "../ui/code-area.js";
import { Graph } from "../ui/graph.js";

const TYPING_PAUSE_MS = 350;

const outline = (id) => `id: ${JSON.stringify(id)}
activities:
  - {id: start, type: START}
  - {id: review, type: HUMAN, config: {prompt: "Go on?"}}
  - {id: end, type: END}
routes:
  - {from: start, to: review}
  - {from: review, to: end}
`;

/** The verdict on the latest text that was checked, and the last definition that loaded. */
function useCheck(flow, text) {
  const [check, setCheck] = useState({ definition: flow.definition });
  useEffect(() => {
    if (flow.definition && text === flow.source) return setCheck({ text, definition: flow.definition });
    let wanted = true;
    const timer = setTimeout(async () => {
      const verdict = await request("PUT", path`flows/${flow.flowId}?dryRun=true`, text).then(
        ({ definition }) => ({ definition }),
        (error) => ({ error }),
      );
      if (wanted) setCheck(({ definition }) => ({ text, definition, ...verdict }));
    }, TYPING_PAUSE_MS);
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [flow, text]);
  return check;
}

function Verdict({ error, flowId, area }) {
  if (!error) return html`<p class="verdict" role="status"><${Icon} name="circle-check" />${t("No problems")}</p>`;
  if (!error.problems.length) return html`<${Problem} error=${error} />`;
  return html`<ul class="problems" aria-label=${t("Problems")} aria-live="polite">
    ${error.problems.map(({ file, line, message }) => {
      const here = file === flowId && line;
      return html`<li><button type="button" disabled=${!here} onClick=${() => selectLine(area.current, line)}>
        <code>${here ? t("Line {line}", { line }) : file}</code><span>${message}</span>
      </button></li>`;
    })}
  </ul>`;
}

function Editor({ flow, onDeployed }) {
  const { flowId } = flow;
  // A draft outlives a reload and a visit to another page.
  const draftKey = `draft ${flowId}`;
  const [draft, setDraft] = useState(sessionStorage.getItem(draftKey));
  const [deployed, setDeployed] = useState(false);
  const text = draft ?? flow.source;
  const check = useCheck(flow, text);
  const command = useCommand();
  const area = useRef(null);
  const isAdmin = useIsAdmin();

  function edit(typed) {
    setDraft(typed);
    setDeployed(false);
    if (typed === null) sessionStorage.removeItem(draftKey);
    else sessionStorage.setItem(draftKey, typed);
  }

  const deploy = () =>
    command.perform(async () => {
      const saved = await request("PUT", path`flows/${flowId}`, text);
      if (area.current.value === text) edit(null);
      setDeployed(true);
      onDeployed(saved);
    });

  const changed = text !== flow.source;
  const ready = (changed || !flow.definition) && check.text === text && !check.error;
  const marked = new Set(check.error?.problems.filter(({ file }) => file === flowId).map(({ line }) => line));
  const version = flow.processDefId && versionOf(flow.processDefId);
  const lead = deployed
    ? t("Version {version} is deployed. Runs under way stay on their own version.", { version })
    : version && t("Version {version}", { version });
  return html`<${PageHead} title=${t("Definition")} lead=${lead} parent=${{ title: flow.name ?? flowId, href: flow.definition ? link("flows", flowId) : link("flows") }}>
      ${changed && html`<${Button} look="quiet" onClick=${() => edit(null)}>${t("Discard changes")}<//>`}
      ${isAdmin && html`<${Button} icon="rocket" look="primary" disabled=${!ready || command.busy} onClick=${deploy}>${t("Deploy")}<//>`}
    <//>
    <${Problem} error=${command.error} />
    <div class="split editor">
      <section class="panel"><${CodeArea} area=${area} text=${text} change=${edit} marked=${marked} readOnly=${!isAdmin} /></section>
      <section class="panel" data-stale=${Boolean(check.error)}>
        ${check.definition && html`<${Graph} definition=${check.definition} />`}
        ${check.text !== undefined && html`<${Verdict} error=${check.error} flowId=${flowId} area=${area} />`}
      </section>
    </div>`;
}

export function EditorPage({ id, isNew }) {
  const loaded = useLoad(async () => (isNew ? { flowId: id, source: outline(id) } : get(path`flows/${id}`)), [id]);
  const [saved, setSaved] = useState(null);
  useTitle(id);
  const onDeployed = isNew ? () => go(link("flows", id)) : setSaved;
  return html`<div class="page filling wide">
    <${Loaded} from=${loaded}>${(flow) => html`<${Editor} flow=${saved ?? flow} onDeployed=${onDeployed} />`}<//>
  </div>`;
}
