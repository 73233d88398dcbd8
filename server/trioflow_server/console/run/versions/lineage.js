import { readPath } from "../../lib/api.js";
import { useLoad } from "../../lib/hooks.js";

/** The run that a root was forked from, and its migrations since. Its events tell of neither. */
export function useLineage({ processInstId, parentInstId, version }) {
  async function load() {
    const operations = parentInstId ? [] : await readPath(`process-inst/${processInstId}/operations.json`);
    // The operations before a fork are its original's.
    const forkedAt = operations.findLastIndex(({ operation }) => operation === "FORK");
    return { original: operations[forkedAt]?.original, migrations: operations.slice(forkedAt + 1).filter(({ operation }) => operation === "MIGRATE") };
  }
  return useLoad(load, [version]);
}
