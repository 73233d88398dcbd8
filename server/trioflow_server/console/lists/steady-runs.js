// A list of runs that stays current without moving under its reader, and that Back finds as it was left.
import { get, query } from "../lib/api.js";
import { useCommand, useLoad } from "../lib/hooks.js";
import { Session } from "../lib/session.js";
import { useContext, useLayoutEffect, useRef, useState } from "../lib/view.js";
import { REFRESH_MS } from "./filters.js";

const PAGE_SIZE = 50;
const LARGEST_PAGE = 1000;
/** Proxies limit the length of an address. */
const IDS_PER_REQUEST = 100;

const scroller = () => document.querySelector("main");
const idOf = (run) => run.processInstId;
const byId = (runs) => new Map(runs.map((run) => [idOf(run), run]));

/** The list that was left last, with a mark that its entry in the browser's history also has. */
let left = null;

async function newest(filters, size) {
  const items = [];
  let next = null;
  do {
    const page = await get(`instances${query({ ...filters, cursor: next, limit: Math.min(size - items.length, LARGEST_PAGE) })}`);
    items.push(...page.items);
    next = page.next;
  } while (next && items.length < size);
  return { items, next };
}

async function lookUp(ids) {
  const found = [];
  for (let at = 0; at < ids.length; at += IDS_PER_REQUEST) {
    found.push(...(await get(`instances${query({ id: ids.slice(at, at + IDS_PER_REQUEST), limit: IDS_PER_REQUEST })}`)).items);
  }
  return byId(found);
}

/** The same rows in the same places, as they are now. One that the filters no longer keep is `unmatched`. */
async function inPlace(shown, fresh) {
  const [before, matching] = [byId(shown.items), byId(fresh.items)];
  const others = await lookUp([...before.keys()].filter((id) => !matching.has(id)));
  const wouldBeListed = (id) => !fresh.next || id > idOf(fresh.items.at(-1));
  const current = (id) => matching.get(id) ?? (others.has(id) && { ...others.get(id), unmatched: wouldBeListed(id) });
  const items = [...before.keys()].map(current).filter(Boolean);
  return { items, next: shown.next, isBehind: items.some((run) => run.unmatched) || fresh.items.some((run) => !before.has(idOf(run))) };
}

/** Its component must be keyed by the filters. `selection` is a set of ids, or "all" for every run that matches. */
export function useSteadyRuns(filters) {
  const key = JSON.stringify([useContext(Session).user, filters]);
  const [returned] = useState(() => (left?.key === key && left.mark === history.state?.mark ? left : null));
  const [shown, setShown] = useState(returned?.shown);
  const [selection, select] = useState(returned?.selection ?? new Set());
  const place = useRef({ key, mark: returned?.mark ?? Math.random(), top: returned?.top ?? 0, isFollowing: false }).current;
  Object.assign(place, { shown, selection });

  useLayoutEffect(() => {
    history.replaceState({ mark: place.mark }, "");
    const area = scroller();
    area.scrollTop = place.top;
    const note = () => (place.top = area.scrollTop);
    area.addEventListener("scroll", note);
    return () => {
      area.removeEventListener("scroll", note);
      left = place;
    };
  }, []);

  const isInUse = () => place.top > 0 || place.selection === "all" || place.selection.size > 0 || document.querySelector(".runs tbody:is(:hover, :focus-within)");

  async function refresh() {
    const before = place.shown;
    const fresh = await newest(filters, Math.max(before?.items.length ?? 0, PAGE_SIZE));
    const after = before?.items.length && !place.isFollowing && isInUse() ? await inPlace(before, fresh) : fresh;
    // Rows that were added meanwhile must stay.
    if (place.shown !== before) return;
    place.isFollowing = false;
    setShown((place.shown = after));
    // What is ticked is always on the page.
    const listed = byId(after.items);
    select((ticked) => (ticked === "all" ? ticked : new Set([...ticked].filter((id) => listed.has(id)))));
  }
  const { error, reload } = useLoad(refresh, [], () => Math.max(REFRESH_MS, 10 * (place.shown?.items.length ?? 0)));

  const growing = useCommand();
  const more = () =>
    growing.perform(async () => {
      const { items, next } = place.shown;
      const page = await get(`instances${query({ ...filters, cursor: next, limit: PAGE_SIZE })}`);
      setShown((place.shown = { ...place.shown, items: [...items, ...page.items], next: page.next }));
    });

  function catchUp() {
    place.isFollowing = true;
    scroller().scrollTop = 0;
    reload();
  }
  return { value: shown, error: error ?? growing.error, reload, more: shown?.next && more, catchUp, selection, select };
}
