// Sending a signal by hand: the shape that the flow expects, and what became of it.
import { useDefinition } from "../lib/definitions.js";
import { useCommand } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { isCollection } from "../lib/json.js";
import { operationLabel } from "../lib/labels.js";
import { html, useState } from "../lib/view.js";
import { Part } from "../tasks/cause.js";
import { Button, Dialog, Form, Problem } from "../ui/basics.js";
import { useFields } from "../ui/fields.js";

const PATH = /(?<![\p{L}\w.])(payload|outputs?)((?:\.[\p{L}_][\p{L}\w]*|\[(["'])[^"'\]]+\3\])+)(\()?/gu;
const KEY = /(?<=\.)[\p{L}\w]+|(?<=\[["'])[^"'\]]+/gu;

const textsIn = (value) => (isCollection(value) ? Object.values(value).flatMap(textsIn) : typeof value === "string" ? [value] : []);
const routesIn = ({ routes = [], activities = [] }) => [...routes, ...activities.flatMap(({ config = {} }) => routesIn(config))];

/** The keys after `name` in each path that these expressions read. A method's name is no key. */
const pathsIn = (value, name) =>
  textsIn(value)
    .flatMap((text) => [...text.matchAll(PATH)])
    .filter((match) => match[1] === name)
    .map((match) => match[2].match(KEY).slice(0, match[4] ? -1 : undefined));

/** An object with every key that the flow reads from this activity's payload, or null if it reads none. */
function shapeOf(definition, activity) {
  const own = [activity.set, routesIn(definition).filter(({ from }) => from === activity.id)];
  const later = pathsIn(definition, "outputs").filter(([id]) => id === activity.id).map((keys) => keys.slice(1));
  const paths = [...pathsIn(activity.config.filter, "payload"), ...pathsIn(own, "output"), ...later];
  function nest(all) {
    const groups = Map.groupBy(all.filter((keys) => keys.length), ([first]) => first);
    return groups.size ? Object.fromEntries([...groups].map(([key, below]) => [key, nest(below.map((keys) => keys.slice(1))) ?? "…"])) : null;
  }
  return nest(paths);
}

function replySentence({ delivered, filtered, kept }) {
  if (delivered) return filtered ? t("Delivered to {delivered}, and turned down by the filter of {filtered}.", { delivered, filtered }) : t("Delivered.");
  const why = filtered ? t("Not delivered: it does not pass the filter.") : t("Not delivered: nothing is waiting for it.");
  return kept ? `${why} ${t("The run keeps it for a step that waits later.")}` : why;
}

function Signalling({ event: { event: name, processInstId }, activity, onClose }) {
  const command = useCommand();
  const [reply, setReply] = useState(null);
  const definition = useDefinition(processInstId);
  const shape = definition.value && shapeOf(definition.value, activity);
  const fields = useFields({ payload: { type: "any", label: t("Payload") } }, { error: command.error });
  const send = () =>
    command.perform(async (post) => {
      const { payload } = fields.read();
      if (shape && (!isCollection(payload) || Array.isArray(payload))) {
        throw Object.assign(new Error(), { errors: [{ field: "payload", message: t("This flow needs a JSON object, in the shape above.") }] });
      }
      setReply(await post("signals", { name, processInstId, payload }));
    });
  return html`<${Dialog} title=${t("Send the signal {name}", { name })} onClose=${onClose}>
    <${Form} onSubmit=${() => reply || send()} onInput=${() => setReply(null)}>
      ${shape && html`<${Part} name="shape" title=${t("What the flow reads from it")}><pre>${JSON.stringify(shape, null, 2)}</pre><//>`}
      ${activity.config.filter && html`<${Part} name="filter" title=${t("It is taken only if")}><code>${activity.config.filter}</code><//>`}
      ${fields.view}
      <${Problem} error=${command.error ?? definition.error} labelOf=${fields.labelOf} />
      <${Button} type="submit" icon="send" look="primary" disabled=${command.busy || Boolean(reply) || !definition.value}>${operationLabel("SEND")}<//>
      ${reply && html`<p class="note" role="status" data-delivered=${reply.delivered > 0}>${replySentence(reply)}</p>`}
    <//>
  <//>`;
}

/** `event` is a `flow_hook` of the subscription. The dialog outlasts the wait, so that it can tell the reply. */
export function SignalButton({ offered, ...rest }) {
  const [open, setOpen] = useState(false);
  return html`${offered && html`<${Button} icon="send" look="small" onClick=${() => setOpen(true)}>${t("Send signal")}<//>`}
    ${open && html`<${Signalling} onClose=${() => setOpen(false)} ...${rest} />`}`;
}
