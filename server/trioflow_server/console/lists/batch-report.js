// How far a batch has come, and what it refused.
import { get, path } from "../lib/api.js";
import { count, shortId } from "../lib/format.js";
import { useCommand, useLoad } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { statusLabel } from "../lib/labels.js";
import { refusalOf } from "../lib/refusals.js";
import { link } from "../lib/router.js";
import { html, useEffect, useState } from "../lib/view.js";
import { Bar, Button, Loaded, Problem, Windowed } from "../ui/basics.js";

const FOLLOW_MS = 700;
const REFUSALS_SHOWN = 20;

export function Refusals({ refusals }) {
  function row({ processInstId, code, detail }) {
    const said = refusalOf({ code, message: detail, status: code === "not_found" ? 404 : 409 });
    return html`<div><a href=${link("runs", processInstId)}><code>${shortId(processInstId)}</code></a><span>${said.text} <small>${said.detail}</small></span></div>`;
  }
  return refusals.length > 0 && html`<div class="refusals"><${Windowed} items=${refusals} size=${REFUSALS_SHOWN}>${row}<//></div>`;
}

export const batchOutcome = ({ total, succeeded, refused }) =>
  t("{succeeded} of {total} done, {refused} refused", { succeeded: count(succeeded), total: count(total), refused: count(refused) });

export function BatchProgress({ id, onEnded }) {
  const [hasEnded, setHasEnded] = useState(false);
  const batch = useLoad(() => get(path`batches/${id}`), [id, hasEnded], !hasEnded && FOLLOW_MS);
  useEffect(() => {
    if (!batch.value || batch.value.status === "running") return;
    setHasEnded(true);
    onEnded?.();
  }, [batch.value?.status]);
  const command = useCommand();
  const stop = () => command.perform((post) => post(path`batches/${id}/cancel`).then(batch.reload));
  return html`<${Loaded} from=${batch}>
    ${({ status, total, succeeded, refused, refusals, cancelledBy }) => html`<section class="batch-report" data-batch=${status}>
      <${Bar} percent=${(100 * (succeeded + refused)) / (total || 1)} label=${t("Progress")} />
      <div class="row">
        <p role="status"><strong>${statusLabel(status)}</strong> · ${batchOutcome({ total, succeeded, refused })}</p>
        ${status === "running" && html`<${Button} icon="circle-stop" look="small" disabled=${command.busy || Boolean(cancelledBy)} onClick=${stop}>${t("Cancel the rest")}<//>`}
      </div>
      ${status === "running" && !cancelledBy && html`<p class="hint">${t("It goes on without this page.")}</p>`}
      ${cancelledBy && html`<p class="hint">${t("{by} cancelled it. What was done stays done.", { by: cancelledBy })}</p>`}
      <${Problem} error=${command.error} />
      <${Refusals} refusals=${refusals} />
    </section>`}
  <//>`;
}
