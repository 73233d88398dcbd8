// For each type of variable, how a value becomes a draft that a control can hold, and a draft a value.
import { language, t } from "../lib/i18n.js";
import { asText, isCollection, parseJson } from "../lib/json.js";
import { selectionOf, storeValues } from "./file-selector.js";

function readJson(text) {
  try {
    return parseJson(text);
  } catch (error) {
    // The browser gives its cause in English.
    throw new Error(language() === "en" ? `${t("this is not JSON")} (${error.message})` : t("this is not JSON"));
  }
}

function readNumber(typed) {
  const text = typed.normalize("NFKC").trim();
  if (!/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text) || !Number.isFinite(Number(text))) {
    throw new Error(t("write a number such as 1250.5"));
  }
  return /^-?[1-9]\d*$/.test(text) ? parseJson(text) : Number(text);
}

function readAny(text) {
  try {
    return readJson(text);
  } catch (error) {
    if (/^\s*[[{]/.test(text)) throw error;
    return text;
  }
}

const unlessBlank = (read) => (text) => (text.trim() ? read(text) : null);
const same = (value) => value;
const json = (value) => JSON.stringify(value, null, 2);
/** Text keeps its quotes only where it could be read as something else. */
const showAny = (value) => (typeof value === "string" && /^(?!true|false|null)\p{L}/u.test(value) ? value : json(value));

const TYPES = {
  string: { blank: "", show: asText, read: same },
  number: { blank: "", show: asText, read: unlessBlank(readNumber) },
  boolean: { blank: false, show: Boolean, read: same },
  object: { blank: "", show: json, read: unlessBlank(readJson) },
  any: { blank: "", show: showAny, read: unlessBlank(readAny) },
  password: { blank: "", show: () => "", read: (text) => text || null },
  file: { blank: [], show: selectionOf, read: storeValues },
};

/** Each element of a list is typed as text, in a row of its own. */
export const itemType = ({ items }) => (["string", "number", "object"].includes(items) ? items : "any");

function listOf({ show, read }) {
  function readRow(text, index) {
    try {
      return text === "" ? [] : [read(text)];
    } catch (error) {
      throw new Error(t("item {position}: {cause}", { position: index + 1, cause: error.message }));
    }
  }
  return { blank: [], show: (elements) => elements.map(show), read: (rows) => rows.flatMap(readRow) };
}

export const typeOf = (declaration) => (declaration.type === "array" ? listOf(TYPES[itemType(declaration)]) : TYPES[declaration.type ?? "any"]);

export const typeLabel = (type) =>
  ({ string: t("text"), number: t("number"), boolean: t("yes or no"), object: "JSON", array: t("list"), password: t("password"), file: t("file") })[type];

/** Declarations for values that came with none, such as a tool call's arguments. */
export function declarationsFor(values) {
  function typeOfValue(value) {
    if (Array.isArray(value)) return "array";
    return value === null || isCollection(value) ? "any" : typeof value === "object" ? "number" : typeof value;
  }
  const declare = (value) => ({ type: typeOfValue(value), items: value?.length && value.every?.((each) => typeof each === "string") && "string" });
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [key, declare(value)]));
}
