// A refusal in the reader's language, chosen by its `code`. The server's own message is English.
import { language, t } from "./i18n.js";

const byCode = (code) =>
  ({
    already_paused: t("Someone has already paused this run."),
    flow_broken: t("This flow no longer loads, and must be deployed again."),
    flow_changed: t("Someone has deployed this flow since you began."),
    forbidden: t("You do not have the right to do this."),
    instance_ended: t("This run has already ended."),
    instance_set_aside: t("This run has been set aside."),
    internal_error: t("The server failed. Its log has the cause."),
    invalid_answer: t("This answer does not fit the task."),
    invalid_definition: t("The definition has problems."),
    invalid_payload: t("The payload does not suit the step's filter."),
    invalid_target: t("The run cannot go to that step."),
    invalid_token: t("This token is unknown, revoked or expired."),
    not_paused: t("Nobody has paused this run."),
    not_recallable: t("This answer can no longer be recalled."),
    operation_not_available: t("This task does not offer that."),
    session_changed: t("Someone else has signed in in another tab."),
    task_closed: t("This task is no longer open."),
    unknown_signal: t("This run can never take that signal."),
    would_trip_again: t("That would stop here again, so nothing was done. Change a value, or pick another answer."),
  })[code];

const byStatus = (status) =>
  ({
    401: t("Sign in first."),
    403: byCode("forbidden"),
    404: t("This was not found, or you may not see it."),
    409: t("This is not possible now."),
    413: t("This is over the size limit."),
    422: t("A value is not valid."),
    429: t("The server is busy. Try again shortly."),
    503: t("The server's storage does not answer. Try again shortly."),
  })[status] ?? t("The server answered {status}.", { status });

/** What to say, and the server's `detail` if that is something else. */
export function refusalOf({ code, status, message }) {
  // The advice in `would_trip_again` names the API's operations, which the page calls otherwise.
  if (!code || (language() === "en" && code !== "would_trip_again")) return { text: message };
  return { text: byCode(code) ?? byStatus(status), detail: message };
}

/** One entry of a refusal's `errors`. The page's own have no code. */
export function fieldProblem({ code, message }) {
  if (code === "required") return t("This is required.");
  return !code || language() === "en" ? message : t("This value does not fit ({cause})", { cause: message });
}
