// The box for the next message, with the flow's other inputs folded under it.
import { useDraft } from "../lib/drafts.js";
import { useCommand } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { html, useLayoutEffect, useRef } from "../lib/view.js";
import { Button, Disclosure, Form, Problem } from "../ui/basics.js";
import { useFields } from "../ui/fields.js";

/** Without a `chat`, the message opens one. `onSent` is given its id. */
export function Composer({ flow, chat, onSent }) {
  const draftKey = chat ? `chat ${chat.chatId}` : `new chat ${flow.flowId}`;
  const [text, setText] = useDraft(draftKey, "");
  const command = useCommand();
  const box = useRef(null);
  const others = Object.entries(flow.variables).filter(([key, { internal }]) => key !== "message" && !internal);
  const fields = useFields(Object.fromEntries(others), { values: chat?.variables, error: command.error, draftKey: `inputs of ${draftKey}` });
  useLayoutEffect(() => box.current.focus({ preventScroll: true }), []);

  function send() {
    const message = box.current.value;
    if (!message.trim()) return;
    command.perform(async (post) => {
      const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
      const { processInstId } = await post("instances", { flowId: flow.flowId, chatId: chat?.chatId, variables: { ...fields.changes(), message }, timezone });
      // The box is emptied at once, and not at the next drawing, so that a second Enter finds nothing to send.
      const typed = box.current?.value ?? message;
      const rest = typed.startsWith(message) ? typed.slice(message.length) : typed;
      if (box.current) box.current.value = rest;
      setText(rest);
      // The chat now carries its own variables, and a file is attached once. A chat's other inputs stay for its next message.
      fields.forget((key) => !chat || flow.variables[key]?.scope === "chat" || flow.variables[key]?.type === "file");
      onSent(chat?.chatId ?? processInstId);
    });
  }
  function onKeyDown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  }
  const isAsked = ([key, { required, default: preset }]) => (required && (chat?.variables[key] ?? preset ?? null) === null) || command.error?.errors?.some(({ field }) => field === key);
  const opens = others.some(isAsked);
  return html`<${Form} class="form composer" onSubmit=${send}>
    <${Problem} error=${command.error} labelOf=${opens && fields.labelOf} />
    ${others.length > 0 && html`<${Disclosure} key=${opens} open=${opens} summary=${t("Other inputs")}>${fields.view}<//>`}
    <div class="row">
      <textarea ref=${box} rows="1" aria-label=${t("Message")} placeholder=${t("Write a message")} readOnly=${command.busy && !chat} value=${text}
        onInput=${(event) => setText(event.target.value)} onKeyDown=${onKeyDown} />
      <${Button} type="submit" icon="send" look="primary" label=${t("Send message")} disabled=${command.busy || !text.trim()} />
    </div>
  <//>`;
}
