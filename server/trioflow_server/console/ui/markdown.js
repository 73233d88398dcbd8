// Markdown from models and people. HTML in it stays text, nothing in it loads by itself, and the result is sanitised.
import { html, useLayoutEffect, useMemo, useRef } from "../lib/view.js";
import "../vendor/dompurify/purify.js";
import { Marked } from "../vendor/marked/marked.js";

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
export function Markdown({ text }) {
  const blocks = useMemo(() => {
    const tokens = marked.lexer(text).filter(({ type }) => type !== "space");
    return tokens.map((token) => html`<${Block} markup=${marked.parser([token])} />`);
  }, [text]);
  return html`<div class="markdown">${blocks}</div>`;
}
