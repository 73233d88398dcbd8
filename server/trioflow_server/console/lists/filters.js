// The filters of a list of runs or tasks. They live in the address, under the API's own names, so a view can be bookmarked.
import { get, query } from "../lib/api.js";
import { useLoad } from "../lib/hooks.js";
import { link } from "../lib/router.js";

const NAMES = ["q", "status", "flowId", "escalated", "reasonCode", "activity", "label", "id", "version", "startedBy", "chatId", "startedAfter", "startedBefore"];
const REPEATED = ["label", "id"];
const TIMES = ["startedAfter", "startedBefore"];

export const REFRESH_MS = 3000;

export function readFilters(search) {
  const given = new URLSearchParams(search);
  const valuesOf = (name) => [...new Set(given.getAll(name).filter(Boolean))];
  return Object.fromEntries(NAMES.filter((name) => valuesOf(name).length).map((name) => [name, REPEATED.includes(name) ? valuesOf(name) : valuesOf(name)[0]]));
}

export const filteredLink = (section, filters) => link(section) + query(filters);

/** The same filters as a request's body needs them, where not every value is text. */
export function asJson(filters) {
  const typed = (name, value) => (name === "escalated" ? JSON.parse(value) : TIMES.includes(name) ? Number(value) : value);
  return Object.fromEntries(Object.entries(filters).map(([name, value]) => [name, typed(name, value)]));
}

export const countsOf = (kind, filters) => get(`counts/${kind}${query(filters)}`);

/** A count reads every match, so a large one is asked for less often. */
export const countingPace = (total = 0) => Math.max(REFRESH_MS, total);

/** Its value is undefined until the counts of these very filters have come. Without `filters` nothing is counted. */
export function useCounts(kind, filters) {
  const key = filters && query(filters);
  const loaded = useLoad(async () => filters && { key, ...(await countsOf(kind, filters)) }, [key], (counts) => countingPace(counts?.total));
  return { ...loaded, value: loaded.value?.key === key ? loaded.value : undefined };
}

/** The pairs of a count by something, the largest first. */
export const ranked = (amounts = {}) => Object.entries(amounts).sort(([one, many], [other, more]) => more - many || one.localeCompare(other));
