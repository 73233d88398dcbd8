// Markdown from models and people. HTML in it stays text, nothing in it loads by itself, and the result is sanitised.
import { t } from "../lib/i18n.js";
import { html, useLayoutEffect, useMemo, useRef } from "../lib/view.js";
import "../vendor/dompurify/purify.js";
import { Marked } from "../vendor/marked/marked.js";
import { Disclosure } from "./basics.js";

/** Each new token has the whole text parsed again, so the rest of a longer one is plain and folded away. */
const MOST_CHARACTERS = 150_000;

const escaped = (text) => text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);

const marked = new Marked({
  breaks: true,
  tokenizer: { html() {}, tag() {} },
  renderer: {
    image: ({ href, text }) => `<a href="${escaped(href)}">${escaped(text || href)}</a>`,
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

const SANITISING = {
  ALLOWED_TAGS: "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["href", "title", "align", "start"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(?:https?|mailto):/i,
  RETURN_DOM_FRAGMENT: true,
};

function Block({ markup }) {
  const element = useRef(null);
  useLayoutEffect(() => {
    const content = DOMPurify.sanitize(markup, SANITISING);
    for (const anchor of content.querySelectorAll("a")) Object.assign(anchor, { target: "_blank", rel: "noreferrer" });
    element.current.replaceChildren(content);
  }, [markup]);
  return html`<div ref=${element} />`;
}

/** Drawn block by block, so that a streaming reply redraws only its last paragraph. */
function blocksOf(text) {
  try {
    const tokens = marked.lexer(text).filter(({ type }) => type !== "space");
    return tokens.map((token) => html`<${Block} markup=${marked.parser([token])} />`);
  } catch {
    return html`<p class="text">${text}</p>`; // It is nested too deeply to parse.
  }
}

export function Markdown({ text }) {
  const head = text.slice(0, MOST_CHARACTERS);
  const blocks = useMemo(() => blocksOf(head), [head]);
  const rest = text.slice(MOST_CHARACTERS);
  return html`<div class="markdown">
    ${blocks}${rest && html`<${Disclosure} summary=${t("Show all")}><p class="text">${rest}</p><//>`}
  </div>`;
}
