// Times and amounts in the reader's language.
import { language } from "./i18n.js";

const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
  ["second", 1000],
  ["millisecond", 1],
];
const formats = new Map();

// A formatter takes far longer to make than to use.
function format(Kind, options) {
  const key = JSON.stringify([Kind.name, language(), options]);
  if (!formats.has(key)) formats.set(key, new Kind(language(), options));
  return formats.get(key);
}

const unitOf = (ms) => UNITS.find(([, size]) => ms >= size) ?? UNITS.at(-1);

export function duration(ms) {
  const [unit, size] = unitOf(ms);
  const options = { style: "unit", unit, unitDisplay: "narrow", maximumFractionDigits: 1 };
  return format(Intl.NumberFormat, options).format(ms / size);
}

export function ago(timestamp) {
  const ms = Date.now() - timestamp;
  const [unit, size] = unitOf(Math.max(ms, 1000));
  const amount = ms < 10_000 ? 0 : -Math.floor(ms / size);
  return format(Intl.RelativeTimeFormat, { numeric: "auto" }).format(amount, unit);
}

/** How far a time is from now, in either direction. */
export function fromNow(timestamp) {
  const ms = timestamp - Date.now();
  const [unit, size] = unitOf(Math.max(Math.abs(ms), 1000));
  return format(Intl.RelativeTimeFormat, {}).format(Math.round(ms / size), unit);
}

export const clock = (at) => format(Intl.DateTimeFormat, { timeStyle: "medium", hour12: false }).format(at);
export const dateTime = (at) =>
  format(Intl.DateTimeFormat, { dateStyle: "medium", timeStyle: "medium" }).format(at);
export const count = (number) => format(Intl.NumberFormat, {}).format(number);
/** A cost is often far below a cent. */
export const amount = (number) => format(Intl.NumberFormat, number < 1 ? { maximumSignificantDigits: 3 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 }).format(number);
export const sentenceCase = (name) => name.replaceAll("_", " ").replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (letter) => ` ${letter.toLowerCase()}`).replace(/^./, (first) => first.toUpperCase());

/** Ids begin with the time, so it is their end that tells them apart. */
export const shortId = (id) => id.replace(/^[^.]*([^.]{8})/, "$1");
export const versionOf = (processDefId) => processDefId.match(/\w*$/)[0].slice(0, 8);
