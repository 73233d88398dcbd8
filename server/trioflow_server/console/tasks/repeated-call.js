// An earlier effect beside the call that would repeat it.
import { t } from "../lib/i18n.js";
import { html } from "../lib/view.js";
import { Value } from "../ui/value.js";

export const RepeatedCall = ({ earlier, input }) =>
  html`<div class="repeated-call">
    <section data-call="earlier">
      <h4>${t("Earlier call")}</h4>
      <${Value} value=${earlier.input} />
      <h4>${earlier.succeeded ? t("Its result") : t("The outcome is unknown")}</h4>
      ${earlier.succeeded && html`<${Value} value=${earlier.result} />`}
    </section>
    <section data-call="new">
      <h4>${t("This call")}</h4>
      <${Value} value=${input} />
    </section>
  </div>`;

export const EarlierArguments = ({ value }) =>
  html`<div class="repeated-call">
    <section data-call="earlier">
      <h4>${t("Already called with")}</h4>
      <${Value} value=${value} />
    </section>
  </div>`;
