// Requests to the HTTP API. Every failure becomes an ApiError, for the page to show.
import { t } from "./i18n.js";
import { parseJson } from "./json.js";

export class ApiError extends Error {
  /** `status` is 0 when no reply came. */
  constructor(status, { detail, code, problems = [], errors = [] }) {
    super(detail);
    Object.assign(this, { status, code, problems, errors });
  }
}

let shownUser = null;

/** All tabs share one cookie. Naming the user that this page shows makes the server refuse to act as another. */
export const actAs = (user) => (shownUser = user);
const expectation = () => (shownUser ? { "X-Trioflow-Expected-User": encodeURIComponent(shownUser) } : {});

const unreachable = () => new ApiError(0, { detail: t("The server cannot be reached.") });

/** A template tag that percent-encodes what it inserts. */
export const path = (strings, ...values) => String.raw(strings, ...values.map(encodeURIComponent));

/** A list becomes a repeated parameter. */
export function query(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

function decode(status, contentType, text) {
  const body = contentType?.includes("json") && text ? parseJson(text) : null;
  if (status < 400) return body;
  throw new ApiError(status, { detail: t("The server answered {status}.", { status }), ...body });
}

/** A `body` that is text is a definition, and goes as it is. */
export async function request(method, url, body, moreHeaders, signal) {
  const isText = typeof body === "string";
  const headers = { Accept: "application/json", ...(url !== "session" && expectation()), ...moreHeaders };
  if (body !== undefined) headers["Content-Type"] = isText ? "application/yaml" : "application/json";
  let response, text;
  try {
    response = await fetch(`v1/${url}`, { method, headers, signal, body: isText ? body : JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw unreachable();
  }
  if (response.status === 401 && url !== "session") dispatchEvent(new Event("unauthorized"));
  return decode(response.status, response.headers.get("Content-Type"), text);
}

export const get = (url) => request("GET", url);
const virtualUrl = (virtual) => `vfs/${virtual.split("/").map(encodeURIComponent).join("/")}`;
export const readPath = (virtual) => get(virtualUrl(virtual));

/** A list's first `count` pages, as one. */
export async function getPages(url, parameters = {}, count = Infinity) {
  const items = [];
  let next = null;
  do {
    const page = await get(url + query({ ...parameters, cursor: next }));
    items.push(...page.items);
    next = page.next;
  } while (next && --count > 0);
  return { items, next };
}

/** Only XMLHttpRequest reports how much of a body has been sent. */
export async function upload(file, onProgress, signal) {
  const form = new FormData();
  form.append("file", file);
  const sending = new XMLHttpRequest();
  sending.upload.onprogress = ({ loaded, total }) => onProgress((100 * loaded) / total);
  signal.onabort = () => sending.abort();
  sending.open("POST", "v1/files");
  for (const header of Object.entries(expectation())) sending.setRequestHeader(...header);
  await new Promise((resolve) => {
    sending.onloadend = resolve;
    sending.send(form);
  });
  if (!sending.status) throw unreachable();
  return decode(sending.status, sending.getResponseHeader("Content-Type"), sending.responseText);
}

/** A signed link starts with the server's public address, which need not be the one that this page uses. */
export const ownLink = (url) => url.slice(url.lastIndexOf("v1/files/"));

/** The bytes of one of an instance's own files, as one run of an activity left it. */
export async function readFile(instanceId, activityInstId, name) {
  const url = `v1/${virtualUrl(`process-inst/${instanceId}/runs/${activityInstId}/files/${name}`)}`;
  const response = await fetch(url, { headers: expectation() }).catch(() => Promise.reject(unreachable()));
  if (!response.ok) decode(response.status, response.headers.get("Content-Type"), await response.text());
  return response.arrayBuffer();
}
