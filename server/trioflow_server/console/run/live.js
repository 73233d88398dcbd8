// A run as the page follows it: the transcript from its events, and its state from the API.
import { get, path } from "../lib/api.js";
import { useEffect, useMemo, useState } from "../lib/view.js";
import { listen } from "./listeners.js";
import { RunStream } from "./stream.js";
import { Transcript } from "./transcript.js";

const STATE_GAP_MS = 200;

/** Reads the state on each call, with one request at a time and a gap between two. */
function stateReader(id, show) {
  let reading = false;
  let wanted = false;
  return async function read() {
    wanted = true;
    if (reading) return;
    reading = true;
    while (wanted) {
      wanted = false;
      show(await get(path`instances/${id}`).then((value) => ({ value, error: null }), (error) => ({ error })));
      await new Promise((resolve) => setTimeout(resolve, STATE_GAP_MS));
    }
    reading = false;
  };
}

export function useRun(id) {
  const transcript = useMemo(() => new Transcript(), []);
  const [state, setState] = useState({});
  const [connection, setConnection] = useState({ status: "connecting", lastSeq: 0 });
  const reload = useMemo(() => stateReader(id, (outcome) => setState((before) => ({ ...before, ...outcome }))), []);

  useEffect(() => {
    const stream = new RunStream(id);
    let frame = null;
    let seen = null;
    listen(stream, transcript);
    // However fast events come, the page is drawn once a frame.
    stream.onchange = () => {
      frame ??= requestAnimationFrame(() => {
        frame = null;
        const { status, lastSeq, error } = stream;
        setConnection({ status, lastSeq, error });
        const now = `${status} ${transcript.stateChanges}`;
        if (now !== seen) reload();
        seen = now;
      });
    };
    reload();
    return () => {
      stream.close();
      cancelAnimationFrame(frame);
    };
  }, []);

  return { transcript, connection, state: { ...state, reload } };
}
