// A refusal in the reader's language, chosen by its `code`. The server's own message is English.
import { language, t } from "./i18n.js";

const byCode = (code) =>
  ({
    already_paused: t("Someone has already paused this run."),
    cannot_fork: t("This run cannot be forked from there."),
    cannot_migrate: t("This run cannot safely move to that version."),
    chat_busy: t("The last message is still being answered, so this one was not sent."),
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
  // The advice in these two is for a program, and names what the page calls otherwise.
  if (!code || (language() === "en" && !["would_trip_again", "chat_busy"].includes(code))) return { text: message };
  return { text: byCode(code) ?? byStatus(status), detail: message };
}

const byRule = (rule, bound) =>
  ({
    minimum: t("This must be at least {bound}.", { bound }),
    maximum: t("This must be at most {bound}.", { bound }),
    exclusiveMinimum: t("This must be more than {bound}.", { bound }),
    exclusiveMaximum: t("This must be less than {bound}.", { bound }),
    multipleOf: t("This must be a multiple of {bound}.", { bound }),
    minLength: t("This needs at least {bound} characters.", { bound }),
    maxLength: t("This can have at most {bound} characters.", { bound }),
    minItems: t("This needs at least {bound} items.", { bound }),
    maxItems: t("This can have at most {bound} items.", { bound }),
    pattern: t("This must match {bound}.", { bound }),
    enum: t("This must be one of {bound}.", { bound }),
    type: bound === "integer" ? t("This must be a whole number.") : undefined,
  })[rule];

const byType = (type) =>
  ({
    object: t("This must be a JSON object, within the size limit."),
    array: t("An item does not fit, or the list is too large."),
    file: t("These files cannot be used. Check their number and their links."),
  })[type] ?? t("A value is not valid.");

/** One entry of a refusal's `errors`, as `refusalOf` gives it. The page's own have no code, and a validator's words are its author's. */
export function fieldProblem({ code, message, rule, bound }, { type }) {
  if (code === "required") return { text: t("This is required.") };
  const text = byRule(rule, bound) ?? (!code || rule === "validator" || language() === "en" ? message : null);
  return text ? { text } : { text: byType(type), detail: message };
}
