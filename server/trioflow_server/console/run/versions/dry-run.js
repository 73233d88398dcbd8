// What forking and migrating share: nothing is done before its dry run has been shown.
import { request } from "../../lib/api.js";
import { count } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { html, useState } from "../../lib/view.js";
import { SendButton } from "../../tasks/operating.js";
import { Button, Form, Problem } from "../../ui/basics.js";

function bodyText(bodyOf) {
  try {
    return JSON.stringify(bodyOf());
  } catch {
    return null; // A field cannot be read, which the next preview will say.
  }
}

/**
 * `bodyOf` reads the form, and may throw. `outcome` draws a dry run's reply, which counts only while the form
 * still gives the body that it was made for.
 */
export function PreviewedForm({ url, command, bodyOf, labelOf, outcome, icon, label, onDone, children }) {
  const [preview, setPreview] = useState(null);
  const reply = preview && preview.body === bodyText(bodyOf) && preview.reply;
  const rehearse = () =>
    command.perform(async () => {
      setPreview(null);
      const body = bodyOf();
      setPreview({ body: JSON.stringify(body), reply: await request("POST", url, { ...body, dryRun: true }) });
    });
  const commit = () => command.perform(async (post) => onDone(await post(url, bodyOf())));
  return html`<${Form} onSubmit=${rehearse}>
    ${children}
    <${Problem} error=${command.error} labelOf=${labelOf} />
    ${reply && html`<section class="dry-run" role="status"><h3>${t("Dry run: nothing has changed yet")}</h3>${outcome(reply)}</section>`}
    <div class="row">
      <${Button} type="submit" look=${reply ? "" : "primary"} disabled=${command.busy}>${t("Preview")}<//>
      <${SendButton} icon=${icon} look=${reply ? "primary" : ""} disabled=${!reply || command.busy} send=${commit}>${label}<//>
    </div>
  <//>`;
}

export function StepNames({ name, title, names }) {
  const counted = [...Map.groupBy(names, (each) => each)].map(([each, { length }]) => (length > 1 ? `${each} × ${count(length)}` : each));
  return names.length > 0 && html`<div class="part" data-part=${name}><h4>${title}</h4><p>${counted.join(", ")}</p></div>`;
}
