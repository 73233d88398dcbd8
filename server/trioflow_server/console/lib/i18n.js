// The English text is the key. A translation is a table from it.
import { CHINESE } from "./chinese.js";

let current = localStorage.getItem("language") ?? (navigator.language.startsWith("zh") ? "zh-CN" : "en");
document.documentElement.lang = current;

export const language = () => current;

export function setLanguage(chosen) {
  current = document.documentElement.lang = chosen;
  localStorage.setItem("language", chosen);
}

export function t(english, values) {
  const text = current === "en" ? english : CHINESE[english];
  return values ? text.replace(/\{(\w+)\}/g, (_, name) => values[name]) : text;
}
