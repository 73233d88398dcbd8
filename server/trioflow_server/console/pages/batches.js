// The batches that admins have started, from the console or from anywhere else, and the report of one.
import { get, path } from "../lib/api.js";
import { dateTime, shortId } from "../lib/format.js";
import { useLoad, usePages, useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { operationLabel } from "../lib/labels.js";
import { link } from "../lib/router.js";
import { html } from "../lib/view.js";
import { batchOutcome, BatchProgress } from "../lists/batch-report.js";
import { REFRESH_MS } from "../lists/filters.js";
import { Ago, Empty, Loaded, More, PageHead, Status } from "../ui/basics.js";

const nameOf = ({ operation }) =>
  ({ ARCHIVE: t("Archive"), MIGRATE: t("Migrate"), INTERVENE_EXCEPTION: t("Edit variables and retry") })[operation] ?? operationLabel(operation);

const row = (batch) =>
  html`<tr key=${batch.id}>
    <td class="name"><a class="covering" href=${link("batches", batch.id)}>${nameOf(batch)}</a> <code>${shortId(batch.id)}</code></td>
    <td class="state"><div class="row"><${Status} status=${batch.status} /><span>${batchOutcome(batch)}</span></div></td>
    <td>${batch.startedBy}</td>
    <td><${Ago} at=${batch.startedAt} /></td>
  </tr>`;

export function BatchesPage() {
  const batches = usePages("batches", { limit: 20 }, REFRESH_MS);
  useTitle(t("Batches"));
  const table = (items) =>
    html`<table class="panel table">
      <thead><tr><th>${t("Operation")}</th><th>${t("Status")}</th><th>${t("Started by")}</th><th>${t("Started")}</th></tr></thead>
      <tbody>${items.map(row)}</tbody>
    </table>`;
  const none = html`<${Empty} icon="layers" title=${t("No batches yet")}>${t("Select runs in the list to act on many at once.")}<//>`;
  return html`<div class="page">
    <${PageHead} title=${t("Batches")} parent=${{ title: t("Runs"), href: link("runs") }} />
    <${Loaded} from=${batches}>${({ items }) => (items.length ? table(items) : none)}<//>
    <${More} of=${batches} />
  </div>`;
}

export function BatchPage({ id }) {
  const { value: batch } = useLoad(() => get(path`batches/${id}`), [id]);
  const title = batch ? nameOf(batch) : shortId(id);
  useTitle(title);
  return html`<div class="page narrow">
    <${PageHead} title=${title} lead=${batch && `${batch.startedBy} · ${dateTime(batch.startedAt)}`} parent=${{ title: t("Batches"), href: link("batches") }} />
    <div class="panel padded"><${BatchProgress} id=${id} /></div>
  </div>`;
}
