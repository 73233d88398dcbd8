// A definition as text. The server checks and verifies it as it is typed, and deploys it as a new version.
import { Story } from "../editor/story.js";
import { useVerification, Verification } from "../editor/verification.js";
import { Versions } from "../editor/versions.js";
import { findingTitle } from "../editor/wording.js";
import { get, getPages, path, request } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import { versionOf } from "../lib/format.js";
import { useCommand, useLoad, useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { go, link } from "../lib/router.js";
import { useIsAdmin } from "../lib/session.js";
import { html, useEffect, useRef, useState } from "../lib/view.js";
import { Button, Dialog, Icon, Loaded, PageHead, Problem } from "../ui/basics.js";
import { Difference } from "../ui/changes.js";
import { CodeArea, selectLine, showLine } from "../ui/code-area.js";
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

/** Someone else's deployment stands in the way. Replacing it takes a decision of its own. */
const Overtaken = ({ theirs, text, replace, onClose }) =>
  html`<${Dialog} wide title=${t("Someone has deployed this flow since you began.")} onClose=${onClose}>
    <p class="hint">${t("Nothing was deployed. Your text would take out the lines marked −, and put in those marked +.")}</p>
    <${Difference} before=${theirs.source} after=${text} />
    <div class="row">
      <${Button} look="primary" autofocus onClick=${onClose}>${t("Keep editing")}<//>
      <${Button} look="danger" onClick=${replace}>${t("Replace their version")}<//>
    </div>
  <//>`;

function Editor({ flow, onDeployed, onOvertaken }) {
  const { flowId } = flow;
  // A draft remembers the `etag` of the text that it was begun from. A new flow has none.
  const [draft, setDraft] = useDraft(`flow ${flowId}`, null);
  const [discarded, setDiscarded] = useState(null);
  const [theirs, setTheirs] = useState(null);
  const [deployed, setDeployed] = useState(false);
  const text = draft?.text ?? flow.source;
  const begunFrom = draft ? draft.etag : flow.etag;
  const check = useCheck(flow, text);
  const command = useCommand();
  const area = useRef(null);
  const isAdmin = useIsAdmin();
  const verification = useVerification(flowId, text, isAdmin && check.text === text && !check.error);
  const [chosen, choose] = useState(null);
  const [dialog, setDialog] = useState(null);
  const findings = verification.report?.findings ?? [];

  function keep(next, dropped = null) {
    setDraft(next);
    setDiscarded(dropped);
    setDeployed(false);
  }
  const edit = (typed) => keep(typed === flow.source ? null : { text: typed, etag: begunFrom });

  const deploy = (etag) =>
    command.perform(async () => {
      setTheirs(null);
      try {
        const saved = await request("PUT", path`flows/${flowId}`, text, etag ? { "If-Match": etag } : { "If-None-Match": "*" });
        keep(area.current.value === text ? null : { text: area.current.value, etag: saved.etag });
        setDeployed(true);
        onDeployed(saved);
      } catch (error) {
        if (error.code !== "flow_changed") throw error;
        const current = await get(path`flows/${flowId}`);
        keep({ text: area.current.value, etag: begunFrom });
        setTheirs(current);
        onOvertaken(current);
      }
    });

  function onRestored(restored) {
    setDialog(null);
    setDeployed(true);
    onDeployed(restored);
  }

  function showFinding(finding) {
    const hasStory = finding.trace.length > 0;
    if (finding.file === flowId && finding.line) (hasStory ? showLine : selectLine)(area.current, finding.line);
    if (hasStory) choose(finding);
  }

  function reports() {
    if (findings.includes(chosen)) return html`<${Story} finding=${chosen} report=${verification.report} onClose=${() => choose(null)} />`;
    const verdict = isAdmin && !check.error ? html`<${Verification} of=${verification} loads=${check.text === text} onChosen=${showFinding} />` : html`<${Verdict} error=${check.error} flowId=${flowId} area=${area} />`;
    return [check.definition && html`<${Graph} definition=${check.definition} />`, check.text !== undefined && verdict];
  }

  const changed = text !== flow.source;
  const ready = (changed || !flow.definition) && check.text === text && !check.error;
  // Findings come errors first, and the first on a line is the one to mark it.
  const faults = (check.error?.problems ?? findings).filter(({ file }) => file === flowId).toReversed();
  const marks = new Map(faults.map((each) => [each.line, { severity: each.severity ?? "error", note: each.kind && findingTitle(each) }]));
  const version = flow.processDefId && versionOf(flow.processDefId);
  const lead = deployed
    ? t("Version {version} is deployed. Runs under way stay on their own version.", { version })
    : version && t("Version {version}", { version });
  return html`<${PageHead} title=${t("Definition")} lead=${lead} parent=${{ title: flow.name ?? flowId, href: flow.definition ? link("flows", flowId) : link("flows") }}>
      ${changed && html`<${Button} look="quiet" onClick=${() => keep(null, draft)}>${t("Discard changes")}<//>`}
      ${changed && flow.etag && html`<${Button} icon="file-pen" onClick=${() => setDialog("changes")}>${t("Show changes")}<//>`}
      ${flow.etag && html`<${Button} icon="history" onClick=${() => setDialog("versions")}>${t("Versions")}<//>`}
      ${isAdmin && html`<${Button} icon="rocket" look="primary" disabled=${!ready || command.busy} onClick=${() => deploy(begunFrom)}>${t("Deploy")}<//>`}
    <//>
    <${Problem} error=${command.error} />
    ${discarded && html`<p class="note" role="status">${t("Your changes were discarded.")}<${Button} icon="undo-2" look="small" onClick=${() => keep(discarded)}>${t("Undo")}<//></p>`}
    ${theirs && html`<${Overtaken} theirs=${theirs} text=${text} replace=${() => deploy(theirs.etag)} onClose=${() => setTheirs(null)} />`}
    ${dialog === "versions" && html`<${Versions} flowId=${flowId} onRestored=${onRestored} onClose=${() => setDialog(null)} />`}
    ${dialog === "changes" && html`<${Dialog} wide title=${t("Your changes")} onClose=${() => setDialog(null)}><${Difference} before=${flow.source} after=${text} /><//>`}
    ${deployed && changed && html`<p class="note" role="status">${t("The text below is your draft, and not what is deployed.")}</p>`}
    <div class="split editor">
      <section class="panel"><${CodeArea} area=${area} text=${text} change=${edit} marks=${marks} readOnly=${!isAdmin} /></section>
      <section class="panel" data-stale=${Boolean(check.error)}>${reports()}</section>
    </div>`;
}

/** The address of a new flow stays in the browser's history after the flow has been deployed. */
async function readFlow(id, isNew) {
  const exists = !isNew || (await getPages("flows")).items.some(({ flowId }) => flowId === id);
  return exists ? get(path`flows/${id}`) : { flowId: id, source: outline(id) };
}

export function EditorPage({ id, isNew }) {
  const loaded = useLoad(() => readFlow(id, isNew), [id]);
  const [saved, setSaved] = useState(null);
  useTitle(id);
  const onDeployed = isNew ? () => go(link("flows", id)) : setSaved;
  return html`<div class="page filling wide">
    <${Loaded} from=${loaded}>${(flow) => html`<${Editor} flow=${saved ?? flow} onDeployed=${onDeployed} onOvertaken=${setSaved} />`}<//>
  </div>`;
}
