// What has been typed and not sent. It outlives a reload and a visit to another page, but not its author's session.
import { useState } from "./view.js";

const AUTHOR = "author";
const nameOf = (key) => `draft ${key}`;

export const dropAllDrafts = () => sessionStorage.clear();

export function keepDraftsOf(user) {
  if (sessionStorage.getItem(AUTHOR) !== user) dropAllDrafts();
  sessionStorage.setItem(AUTHOR, user);
}

export function dropDrafts(prefix) {
  for (const name of Object.keys(sessionStorage)) if (name.startsWith(nameOf(prefix))) sessionStorage.removeItem(name);
}

/** As `useState`, and kept under `key` if there is one. `storable` gives the part that may be written down. */
export function useDraft(key, blank, storable = (value) => value) {
  const [draft, setDraft] = useState(() => (key && JSON.parse(sessionStorage.getItem(nameOf(key)))) ?? blank);
  const change = (update) =>
    setDraft((before) => {
      const after = typeof update === "function" ? update(before) : update;
      try {
        if (key) sessionStorage.setItem(nameOf(key), JSON.stringify(storable(after)));
      } catch {
        // The storage is full. Typing must go on, and an older draft must not come back in this one's place.
        sessionStorage.removeItem(nameOf(key));
      }
      return after;
    });
  return [draft, change];
}
