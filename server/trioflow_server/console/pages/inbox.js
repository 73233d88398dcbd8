import { shortId } from "../lib/format.js";
import { useFlows, usePages, useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { link } from "../lib/router.js";
import { html } from "../lib/view.js";
import { TaskList } from "../tasks/task-list.js";
import { Empty, Loaded, More, PageHead } from "../ui/basics.js";

const REFRESH_MS = 3000;

export function InboxPage() {
  const flows = useFlows();
  const tasks = usePages("tasks", { limit: 25 }, REFRESH_MS);
  useTitle(t("Inbox"));
  const origin = ({ processInstId, flowId }) =>
    html`<a href=${link("runs", processInstId)}>${flows.nameOf(flowId)} <code>${shortId(processInstId)}</code></a>`;
  const empty = html`<${Empty} icon="inbox" title=${t("Nothing is waiting for you")}>${t("Your tasks and escalations appear here.")}<//>`;
  return html`<div class="page narrow">
    <${PageHead} title=${t("Inbox")} lead=${t("Your tasks and escalations, oldest first.")} />
    <${Loaded} from=${tasks}>
      ${({ items }) => html`<${TaskList} tasks=${items} origin=${origin} showsCase empty=${empty} onAnswered=${tasks.reload} />`}
    <//>
    <${More} of=${tasks} />
  </div>`;
}
