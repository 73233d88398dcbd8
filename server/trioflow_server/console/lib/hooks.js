// Loading and sending, with the error that either can end in.
import { getPages, request } from "./api.js";
import { useEffect, useLayoutEffect, useRef, useState } from "./view.js";

/** Loads whenever `dependencies` change, and every `everyMs` while the tab is in view. That can be a function of the value. */
export function useLoad(load, dependencies, everyMs) {
  const [state, setState] = useState({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    let wanted = true;
    let timer;
    async function refresh() {
      const outcome = await load().then(
        (value) => ({ value, error: null }),
        (error) => ({ error }),
      );
      if (!wanted) return;
      setState((before) => ({ ...before, ...outcome }));
      if (everyMs) wait(typeof everyMs === "function" ? everyMs(outcome.value) : everyMs);
    }
    const wait = (ms) => (timer = setTimeout(() => (document.hidden ? wait(ms) : refresh()), ms));
    refresh();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [...dependencies, round]);
  return { ...state, reload: () => setRound((before) => before + 1) };
}

/** One command at a time. Sending again what got no answer keeps its key, so it takes effect once. */
export function useCommand() {
  const [state, setState] = useState({ busy: false, error: null });
  const last = useRef({}).current;

  async function post(url, body) {
    const text = JSON.stringify([url, body]);
    if (last.unanswered !== text) last.key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    last.unanswered = text;
    try {
      const reply = await request("POST", url, body, { "Idempotency-Key": last.key });
      last.unanswered = null;
      return reply;
    } catch (error) {
      if (error.status && error.status < 500) last.unanswered = null;
      throw error;
    }
  }

  async function perform(work) {
    if (last.busy) return;
    last.busy = true;
    setState({ busy: true, error: null });
    try {
      await work(post);
      setState({ busy: false, error: null });
    } catch (error) {
      setState({ busy: false, error });
    }
    last.busy = false;
  }

  return { ...state, perform };
}

export function useFlows() {
  const flows = useLoad(async () => (await getPages("flows")).items, []);
  return { ...flows, nameOf: (id) => flows.value?.find(({ flowId }) => flowId === id)?.name ?? id };
}

/** A list that stays current, and grows by a page on `more`. */
export function usePages(url, parameters, everyMs) {
  const [pages, setPages] = useState(1);
  const list = useLoad(() => getPages(url, parameters, pages), [JSON.stringify(parameters), pages], everyMs);
  return { ...list, more: list.value?.next ? () => setPages(pages + 1) : null };
}

export function useWindowEvent(name, listener) {
  useLayoutEffect(() => {
    addEventListener(name, listener);
    return () => removeEventListener(name, listener);
  }, []);
}

export function useTitle(title) {
  useEffect(() => {
    document.title = title ? `${title} · trioflow` : "trioflow";
  }, [title]);
}
