// The tasks and escalations that this user can answer.
import { query } from "../lib/api.js";
import { count, shortId } from "../lib/format.js";
import { useFlows, usePages, useTitle, useWindowEvent } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { link } from "../lib/router.js";
import { html, useEffect, useRef } from "../lib/view.js";
import { FilterBar, Labels } from "../lists/filter-bar.js";
import { countingPace, readFilters, useCounts } from "../lists/filters.js";
import { Subscription } from "../run/stream.js";
import { TaskList } from "../tasks/task-list.js";
import { Empty, Loaded, More, PageHead } from "../ui/basics.js";

const PAGE_SIZE = 25;
/** The stream tells of tasks that open and close, but not of a change to what an open one offers. */
const REFRESH_MS = 10_000;

/** Announces `taskschanged` as soon as a task opens or closes, and while many do, once in `gapMs`. */
function useTaskStream(gapMs) {
  const latest = Object.assign(useRef({}).current, { gapMs });
  useEffect(() => {
    const stream = new Subscription(() => ({ command: "followTasks", params: { changesOnly: true } }));
    let [timer, quietUntil] = [null, 0];
    function announce() {
      [timer, quietUntil] = [null, performance.now() + latest.gapMs];
      dispatchEvent(new Event("taskschanged"));
    }
    for (const name of ["task_opened", "task_closed", "tasks_listed"]) {
      stream.addEventListener(name, () => (timer ??= setTimeout(announce, quietUntil - performance.now())));
    }
    return () => {
      stream.close();
      clearTimeout(timer);
    };
  }, []);
}

/** It must be keyed by the filters, or a task that they drop would be taken for one that has closed. */
function Tasks({ filters, nameOf }) {
  const tasks = usePages("tasks", { ...filters, limit: PAGE_SIZE }, REFRESH_MS);
  useWindowEvent("taskschanged", tasks.reload);
  const origin = ({ processInstId, flowId }) => html`<a href=${link("runs", processInstId)}>${nameOf(flowId)} <code>${shortId(processInstId)}</code></a>`;
  const labels = (task) => html`<${Labels} labels=${task.labels} section="inbox" filters=${filters} />`;
  const empty = query(filters)
    ? html`<${Empty} icon="search" title=${t("No task matches these filters")} />`
    : html`<${Empty} icon="inbox" title=${t("Nothing is waiting for you")}>${t("Your tasks and escalations appear here.")}<//>`;
  return html`<${Loaded} from=${tasks}>
      ${({ items }) => html`<${TaskList} tasks=${items} origin=${origin} labels=${labels} showsCase empty=${empty} onAnswered=${tasks.reload} />`}
    <//>
    <${More} of=${tasks} />`;
}

export function InboxPage({ search }) {
  const filters = readFilters(search);
  const flows = useFlows();
  const counts = useCounts("tasks", filters);
  useWindowEvent("taskschanged", counts.reload);
  useTaskStream(countingPace(counts.value?.total));
  useTitle(t("Inbox"));
  return html`<div class="page narrow">
    <${PageHead} title=${t("Inbox")} lead=${t("Your tasks and escalations, oldest first.")} />
    <${FilterBar} section="inbox" filters=${filters} counts=${counts.value} flows=${flows} />
    <p class="list-count" role="status">${counts.value && t("Open tasks: {count}", { count: count(counts.value.total) })}</p>
    <${Tasks} key=${query(filters)} filters=${filters} nameOf=${flows.nameOf} />
  </div>`;
}
