// Subscriptions that reconnect. They use a WebSocket and not an EventSource, since
// a browser allows six HTTP/1.1 connections to a host over all its tabs, and each EventSource holds one.
import { ApiError } from "../lib/api.js";
import { parseJson } from "../lib/json.js";
import { SCENE_EVENT } from "./listeners.js";

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 3000;
/** The server speaks at least every 15 s, so this much silence is a connection that has died unannounced. */
const SILENCE_MS = 45_000;
const PASSING_REFUSALS = [429, 503];

/** It dispatches each event under its name. `request` gives the command for each connection, from the last `seq`. */
export class Subscription extends EventTarget {
  /** `connecting`, `open`, `lost` or `ended`. */
  status = "connecting";
  error = null;
  lastSeq = 0;
  onchange = null;
  #request;
  #socket;
  #timer;
  #retryMs = FIRST_RETRY_MS;

  constructor(request) {
    super();
    this.#request = request;
    this.#connect();
  }

  close() {
    clearTimeout(this.#timer);
    const socket = this.#socket;
    // Closing a socket that is still connecting would be logged as an error.
    Object.assign(socket, { onmessage: null, onclose: null, onopen: () => socket.close() });
    if (socket.readyState === WebSocket.OPEN) socket.close();
  }

  #connect() {
    this.#socket = Object.assign(new WebSocket("v1/ws"), {
      onopen: () => this.#socket.send(JSON.stringify({ id: 1, ...this.#request(this.lastSeq) })),
      onmessage: ({ data }) => this.#receive(parseJson(data)),
      onclose: () => this.#retry(),
    });
  }

  #retry() {
    this.close();
    this.#timer = setTimeout(() => this.#connect(), this.#retryMs);
    this.#retryMs = Math.min(this.#retryMs * 2, LONGEST_RETRY_MS);
    this.status = "lost";
    this.onchange?.();
  }

  #receive({ type, events = [], problem }) {
    this.error = problem && new ApiError(problem.status, problem);
    if (PASSING_REFUSALS.includes(problem?.status)) return this.#retry();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#retry(), SILENCE_MS);
    this.#retryMs = FIRST_RETRY_MS;
    for (const event of events) {
      this.lastSeq = event.seq ?? this.lastSeq;
      this.dispatchEvent(new CustomEvent("crudEventType" in event ? SCENE_EVENT : event.eventType, { detail: event }));
    }
    this.status = problem || type === "end" ? "ended" : "open";
    if (this.status === "ended") this.close();
    this.onchange?.();
  }
}

export class RunStream extends Subscription {
  constructor(id) {
    super((after) => ({ command: "subscribe", params: { id, after } }));
  }
}
