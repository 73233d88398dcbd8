// A chat's turns, kept current. A turn that has ended never changes, so only the others are read again.
import { get, path, query } from "../lib/api.js";
import { useLoad } from "../lib/hooks.js";
import { useRef, useState } from "../lib/view.js";

const TURNS_A_PAGE = 20;
const REFRESH_MS = 2000;

export const isOpen = ({ status }) => ["queued", "running", "paused", "set_aside"].includes(status);

async function readChat(id, before, oldestWanted) {
  const page = (cursor) => get(path`chats/${id}` + query({ limit: TURNS_A_PAGE, cursor }));
  const chat = await page();
  const known = before?.startedAt === chat.startedAt ? before : null;
  const firstUnsettled = known ? (known.turns.find(isOpen)?.number ?? known.lastTurn + 1) : Infinity;
  const downTo = oldestWanted < (known?.turns[0].number ?? Infinity) ? oldestWanted : firstUnsettled;
  // Under a long queue, the turn that is under way lies before the latest page.
  while (chat.next && (chat.turns[0].number > downTo || chat.turns[0].status === "queued")) {
    const { turns, next } = await page(chat.next);
    Object.assign(chat, { turns: [...turns, ...chat.turns], next });
  }
  const kept = known?.turns.filter(({ number }) => number < chat.turns[0].number) ?? [];
  return kept.length ? { ...chat, turns: [...kept, ...chat.turns], next: known.next } : chat;
}

/** Its `value` is null once the chat does not exist. */
export function useChat(id) {
  const [oldestWanted, want] = useState(Infinity);
  const last = useRef(undefined);
  const load = () => (last.current === null ? Promise.resolve(null) : readChat(id, last.current, oldestWanted).catch((error) => (error.status === 404 ? null : Promise.reject(error))));
  const chat = useLoad(load, [oldestWanted], REFRESH_MS);
  last.current = chat.value;
  return { ...chat, earlier: () => want(chat.value.turns[0].number - TURNS_A_PAGE) };
}
