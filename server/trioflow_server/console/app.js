// The frame around every page: the session, the navigation and the reader's preferences.
import { actAs, get, request } from "./lib/api.js";
import { dropAllDrafts, keepDraftsOf } from "./lib/drafts.js";
import { keepFocusWithin } from "./lib/focus.js";
import { count } from "./lib/format.js";
import { useCommand, useFlows, useLoad, useWindowEvent } from "./lib/hooks.js";
import { language, setLanguage, t } from "./lib/i18n.js";
import { link, useRoute } from "./lib/router.js";
import { Session } from "./lib/session.js";
import { html, render, useErrorBoundary, useLayoutEffect, useMemo, useRef, useState } from "./lib/view.js";
import { BatchesPage, BatchPage } from "./pages/batches.js";
import { ChatsPage } from "./pages/chats.js";
import { EditorPage } from "./pages/editor.js";
import { FlowPage, FlowsPage } from "./pages/flows.js";
import { InboxPage } from "./pages/inbox.js";
import { OverviewPage } from "./pages/overview.js";
import { RunPage } from "./pages/run.js";
import { RunsPage } from "./pages/runs.js";
import { SignInPage } from "./pages/sign-in.js";
import { Button, Empty, Icon, Loaded, Problem } from "./ui/basics.js";

const COUNT_EVERY_MS = 10_000;
const otherTabs = new BroadcastChannel("session");

function Page({ segments: [section = "runs", id, part], search }) {
  const [fault] = useErrorBoundary((error) => reportError(error));
  if (fault) return html`<div class="page"><${Problem} error=${fault} /></div>`;
  if (section === "runs") return id ? html`<${RunPage} id=${id} />` : html`<${RunsPage} search=${search} />`;
  if (section === "overview") return html`<${OverviewPage} />`;
  if (section === "batches") return id ? html`<${BatchPage} id=${id} />` : html`<${BatchesPage} />`;
  if (section === "inbox") return html`<${InboxPage} search=${search} />`;
  if (section === "chats") return html`<${ChatsPage} id=${id} flowId=${new URLSearchParams(search).get("flowId")} />`;
  if (section !== "flows") return html`<${Empty} icon="signpost" title=${t("There is no such page")} />`;
  if (part) return html`<${EditorPage} id=${id} isNew=${part === "new"} />`;
  return id ? html`<${FlowPage} id=${id} />` : html`<${FlowsPage} />`;
}

function TaskCount({ place }) {
  const tasks = useLoad(() => get("counts/tasks"), [place], (counts) => Math.max(COUNT_EVERY_MS, counts?.total ?? 0));
  useWindowEvent("taskschanged", tasks.reload);
  return tasks.value?.total > 0 && html`<span class="count">${count(tasks.value.total)}</span>`;
}

function Navigation({ segments }) {
  const flows = useFlows();
  const current = [undefined, "batches"].includes(segments[0]) ? "runs" : segments[0];
  const item = (section, icon, label, extra) =>
    html`<a href=${link(section)} aria-current=${section === current ? "page" : undefined}>
      <${Icon} name=${icon} />${label}${extra}
    </a>`;
  return html`<nav aria-label=${t("Main")}>
    ${item("overview", "layout-dashboard", t("Overview"))}
    ${item("runs", "activity", t("Runs"))}
    ${item("inbox", "inbox", t("Inbox"), html`<${TaskCount} place=${segments[0]} />`)}
    ${(segments[0] === "chats" || flows.value?.some(({ chat }) => chat)) && item("chats", "message-square", t("Chats"))}
    ${item("flows", "workflow", t("Flows"))}
  </nav>`;
}

function ThemeSwitch() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const [chosen, choose] = useState(localStorage.getItem("theme"));
  useLayoutEffect(() => {
    document.documentElement.style.colorScheme = chosen ?? "";
    if (chosen) localStorage.setItem("theme", chosen);
  }, [chosen]);
  return (chosen ?? system) === "dark"
    ? html`<${Button} icon="sun" look="quiet" label=${t("Light theme")} onClick=${() => choose("light")} />`
    : html`<${Button} icon="moon" look="quiet" label=${t("Dark theme")} onClick=${() => choose("dark")} />`;
}

function Account({ session: { user, roles, auth }, onSignedOut }) {
  const command = useCommand();
  const signOut = () => command.perform(() => request("DELETE", "session").then(onSignedOut));
  return html`<span class="account" title=${roles.join(", ")}><i aria-hidden="true">${[...user][0]}</i><span>${user}</span></span>
    ${auth && html`<${Button} icon="log-out" look="quiet" label=${t("Sign out")} onClick=${signOut} />`}
    <${Problem} error=${command.error} />`;
}

const readSession = () => get("session").catch((error) => (error.status === 401 ? { user: null } : Promise.reject(error)));

function App() {
  const route = useRoute();
  const session = useLoad(readSession, []);
  const [, redraw] = useState();
  const main = useRef(null);
  useWindowEvent("unauthorized", session.reload);

  function follow(change) {
    if (change === "signed out") dropAllDrafts();
    session.reload();
  }
  otherTabs.onmessage = ({ data }) => follow(data);
  const announce = (change) => () => {
    otherTabs.postMessage(change);
    follow(change);
  };
  const user = session.value?.user;
  // Before the page is drawn, since it reads its drafts and starts its requests then.
  useMemo(() => {
    actAs(user);
    if (user) keepDraftsOf(user);
  }, [user]);

  function switchLanguage() {
    setLanguage(language() === "en" ? "zh-CN" : "en");
    redraw(language());
  }

  const signedIn = Boolean(user);
  return html`<button class="button skip" onClick=${() => main.current.focus()}>${t("Skip to content")}</button>
    <header class="top-bar">
      <a class="brand" href="#/"><img src="logo.svg" alt="" />trioflow</a>
      ${signedIn && html`<${Navigation} key=${user} segments=${route.segments} />`}
      <div class="row">
        ${signedIn && session.value.simulatedModel && html`<span class="badge simulated"><${Icon} name="flask-conical" />${t("Simulated model")}</span>`}
        <${Button} look="quiet" onClick=${switchLanguage}>${language() === "en" ? "中文" : "English"}<//>
        <${ThemeSwitch} />
        ${signedIn && html`<${Account} session=${session.value} onSignedOut=${announce("signed out")} />`}
      </div>
    </header>
    <main ref=${main} tabindex="-1">
      <${Loaded} from=${session}>
        ${(value) =>
          signedIn
            ? html`<${Session.Provider} value=${value}><${Page} key=${[user, ...route.segments].join("/")} ...${route} /><//>`
            : html`<${SignInPage} onSignedIn=${announce("signed in")} />`}
      <//>
    </main>`;
}

const root = document.getElementById("app");
keepFocusWithin(root);
render(html`<${App} />`, root);
