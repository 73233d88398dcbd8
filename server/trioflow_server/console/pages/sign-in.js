import { request } from "../lib/api.js";
import { useCommand, useTitle } from "../lib/hooks.js";
import { t } from "../lib/i18n.js";
import { html, useState } from "../lib/view.js";
import { Button, Form, Problem } from "../ui/basics.js";
import { Field } from "../ui/fields.js";

export function SignInPage({ onSignedIn }) {
  const [token, setToken] = useState("");
  const command = useCommand();
  useTitle(t("Sign in"));
  const signIn = () => command.perform(() => request("POST", "session", { token: token.trim() }).then(onSignedIn));
  return html`<section class="panel sign-in">
    <img src="logo.svg" alt="" />
    <h1>${t("Sign in")}</h1>
    <p>${t("Paste your access token. An admin can make one with this command:")} <code>trioflow token create USER</code></p>
    <${Form} onSubmit=${signIn}>
      <${Field} label=${t("Access token")}>
        ${(id) => html`<input id=${id} type="password" autocomplete="current-password" autofocus value=${token} onInput=${(event) => setToken(event.target.value)} />`}
      <//>
      <${Problem} error=${command.error} />
      <${Button} type="submit" look="primary" disabled=${command.busy}>${t("Sign in")}<//>
    <//>
  </section>`;
}
