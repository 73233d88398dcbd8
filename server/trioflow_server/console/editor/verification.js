// What `verify` finds in the text. A report is only ever shown with the text and the bound that it was made for.
import { path, request } from "../lib/api.js";
import { t } from "../lib/i18n.js";
import { html, useEffect, useState } from "../lib/view.js";
import { Icon, Problem, Select } from "../ui/basics.js";
import { coverage, findingTitle, headline } from "./wording.js";

const PAUSE_MS = 500;
const UNUSUAL_STEPS = ["0", "1", "2", "3", "4"];
const LOOKS = { pass: ["completed", "circle-check"], fail: ["failed", "circle-x"], incomplete: ["paused", "triangle-alert"] };

/** Verifies `text` whenever it `loads`. Another keystroke drops the request, which ends the server's search. */
export function useVerification(flowId, text, loads) {
  const [unusual, setUnusual] = useState("2");
  const [outcome, setOutcome] = useState(null);
  const isCurrent = outcome?.text === text && outcome.unusual === unusual;
  useEffect(() => {
    if (!loads || isCurrent) return;
    const asking = new AbortController();
    const timer = setTimeout(async () => {
      const found = await request("POST", path`flows/${flowId}/verify?unusual=${unusual}`, text, {}, asking.signal).then(
        (report) => ({ report }),
        (error) => ({ error }),
      );
      if (!asking.signal.aborted) setOutcome({ text, unusual, ...found });
    }, PAUSE_MS);
    return () => {
      clearTimeout(timer);
      asking.abort();
    };
  }, [text, unusual, loads, isCurrent]);
  return { ...(isCurrent && outcome), unusual, setUnusual, retry: () => setOutcome(null) };
}

export function Verification({ of: { report, error, unusual, setUnusual, retry }, loads, onChosen }) {
  const [tone, icon] = LOOKS[report?.verdict] ?? ["none", error ? "triangle-alert" : "loader-circle"];
  const row = (finding) =>
    html`<li data-severity=${finding.severity}><button type="button" onClick=${() => onChosen(finding)}>
      <code>${finding.file === report.flowId && finding.line ? t("Line {line}", { line: finding.line }) : [finding.file, finding.line].filter(Boolean).join(":")}</code>
      <span><strong>${finding.severity === "error" ? t("Error") : t("Warning")} · ${findingTitle(finding)}</strong>${finding.message}</span>
      ${finding.trace.length > 0 && html`<${Icon} name="play" />`}
    </button></li>`;
  return html`<section class="verification" aria-label=${t("Verification")} data-verdict=${report?.verdict ?? "none"}>
    <header data-tone=${tone}>
      <p role="status"><${Icon} name=${icon} />${report ? headline(report) : error ? t("Not verified") : loads ? t("The text loads. Verifying…") : t("Checking…")}</p>
      <label title=${t("How many failures, returns and the like one story may have")}>
        ${t("Unusual steps")}<${Select} options=${UNUSUAL_STEPS.map((each) => [each, each])} value=${unusual} change=${setUnusual} />
      </label>
    </header>
    <${Problem} error=${error} retry=${retry} />
    ${report && html`<p class="hint">${coverage(report)}</p>`}
    ${report?.findings.length > 0 && html`<ul class="problems" aria-label=${t("Findings")}>${report.findings.map(row)}</ul>`}
  </section>`;
}
