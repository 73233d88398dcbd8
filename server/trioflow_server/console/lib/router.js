// Hash routes, so that any page can be bookmarked and the server needs to know none of them.
import { useWindowEvent } from "./hooks.js";
import { useState } from "./view.js";

export const link = (...segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

export function go(hash) {
  location.hash = hash;
}

function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment; // Typed by hand with a bare percent sign.
  }
}

export function useRoute() {
  const [hash, setHash] = useState(location.hash);
  useWindowEvent("hashchange", () => setHash(location.hash));
  const [route, search] = hash.slice(1).split("?");
  const segments = route.split("/").filter(Boolean).map(decoded);
  return { segments, search, parameters: Object.fromEntries(new URLSearchParams(search)) };
}
