// The list of chats, and beside it one chat or a new one.
import { Composer } from "../chat/composer.js";
import { isOpen, useChat } from "../chat/reading.js";
import { Turn } from "../chat/turns.js";
import { path, query, request } from "../lib/api.js";
import { useCommand, useFlows, usePages, useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { go, link } from "../lib/router.js";
import { Session } from "../lib/session.js";
import { html, useContext, useState } from "../lib/view.js";
import { Following } from "../run/timeline.js";
import { Ago, Button, Dialog, Empty, Loaded, More, PageHead, Problem, Select } from "../ui/basics.js";

const REFRESH_MS = 5000;

export const newChatLink = (flowId) => link("chats") + query({ flowId });
const titleOf = ({ title }) => title.trim() || t("Untitled chat");

function ChatList({ chats, current, nameOf }) {
  const { user } = useContext(Session);
  const item = (chat) =>
    html`<a key=${chat.chatId} href=${link("chats", chat.chatId)} aria-current=${chat.chatId === current ? "page" : undefined}>
      <strong>${titleOf(chat)}</strong>
      <small>${[nameOf(chat.flowId), chat.owner !== user && chat.owner, chat.busy && t("Under way")].filter(Boolean).join(" · ")} · <${Ago} at=${chat.updatedAt} /></small>
    </a>`;
  return html`<section class="panel choices chat-list" aria-label=${t("Chats")}>
    <${Loaded} from=${chats}>${({ items }) => (items.length ? items.map(item) : html`<p class="hint">${t("No chats yet")}</p>`)}<//>
    <${More} of=${chats} />
  </section>`;
}

function Deleting({ chat, onClose }) {
  const command = useCommand();
  const remove = () => command.perform(() => request("DELETE", path`chats/${chat.chatId}`).then(() => go(newChatLink(chat.flowId))));
  return html`<${Dialog} title=${t("Delete this chat?")} onClose=${onClose}>
    <p class="hint">${t("Turns under way are terminated, and every message, run and file of the chat is deleted. This cannot be undone.")}</p>
    <${Problem} error=${command.error} />
    <div class="row">
      <${Button} look="danger" disabled=${command.busy} onClick=${remove}>${t("Delete")}<//>
      <${Button} look="quiet" autofocus onClick=${onClose}>${t("Cancel")}<//>
    </div>
  <//>`;
}

function Chat({ chat, loaded, flows, onChanged }) {
  const { user } = useContext(Session);
  const [deleting, setDeleting] = useState(false);
  const [sent, setSent] = useState(0);
  const flow = flows.find(({ flowId }) => flowId === chat.flowId);
  const next = chat.turns.find(isOpen);
  function refresh() {
    loaded.reload();
    onChanged();
  }
  function onSent() {
    setSent((before) => before + 1);
    refresh();
  }
  const obstacle = chat.owner !== user ? t("Only {owner} can write in this chat.", chat) : !flow?.chat && t("This chat's flow takes no more messages.");
  return html`<header>
      <h2>${titleOf(chat)}</h2>
      <a class="tag" href=${link("flows", chat.flowId)}>${flow?.name ?? chat.flowId}</a>
      <${Button} icon="trash" look="quiet" label=${t("Delete chat")} onClick=${() => setDeleting(true)} />
    </header>
    <${Following} resumeOn=${sent}>
      ${chat.next && html`<${Button} look="quiet small more" onClick=${loaded.earlier}>${t("Show earlier turns")}<//>`}
      <div role="log" aria-label=${t("Messages")}>
        <ol class="turns">${chat.turns.map((turn) => html`<${Turn} key=${turn.processInstId} turn=${turn} isNext=${turn === next} onChanged=${refresh} />`)}</ol>
      </div>
    <//>
    ${obstacle ? html`<p class="hint composer">${obstacle}</p>` : html`<${Composer} flow=${flow} chat=${chat} onSent=${onSent} />`}
    ${deleting && html`<${Deleting} chat=${chat} onClose=${() => setDeleting(false)} />`}`;
}

function StoredChat({ id, ...rest }) {
  const loaded = useChat(id);
  return html`<${Loaded} from=${loaded}>
    ${(chat) => (chat ? html`<${Chat} chat=${chat} loaded=${loaded} ...${rest} />` : html`<${Empty} icon="message-square" title=${t("There is no such chat")} />`)}
  <//>`;
}

function NewChat({ flows, flowId }) {
  const offered = flows.filter((flow) => flow.chat);
  const flow = flowId ? offered.find((each) => each.flowId === flowId) : offered[0];
  if (!flow) return html`<${Empty} icon="message-square" title=${t("There is no such chat flow")}>${t("A flow takes messages if its definition has the key chat.")}<//>`;
  return html`<header>
      <h2>${t("New chat")}</h2>
      ${offered.length > 1 && html`<${Select} aria-label=${t("Flow")} options=${offered.map((each) => [each.flowId, each.name])} value=${flow.flowId} change=${(id) => go(newChatLink(id))} />`}
    </header>
    <${Empty} icon="message-square" title=${flow.name}>${flow.description}<//>
    <${Composer} key=${flow.flowId} flow=${flow} onSent=${(chatId) => go(link("chats", chatId))} />`;
}

export function ChatsPage({ id, flowId }) {
  const flows = useFlows();
  const chats = usePages("chats", { limit: 30 }, REFRESH_MS);
  useTitle(t("Chats"));
  const open = chats.value?.items.find(({ chatId }) => chatId === id);
  return html`<div class="page filling chats" data-open=${Boolean(id)}>
    <${PageHead} title=${t("Chats")}>${id && html`<${Button} icon="plus" href=${newChatLink(open?.flowId)}>${t("New chat")}<//>`}<//>
    <div class="split">
      <${ChatList} chats=${chats} current=${id} nameOf=${flows.nameOf} />
      <section class="panel chat">
        <${Loaded} from=${flows}>${(all) => (id ? html`<${StoredChat} id=${id} flows=${all} onChanged=${chats.reload} />` : html`<${NewChat} flows=${all} flowId=${flowId} />`)}<//>
      </section>
    </div>
  </div>`;
}
