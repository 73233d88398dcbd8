// A verification's report in the reader's language.
import { count, duration } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { actionLabel, operationLabel, reasonLabel } from "../lib/labels.js";

export const findingTitle = ({ kind }) =>
  ({
    expression_failed: t("An expression can fail"),
    property_broken: t("A property does not hold"),
    property_never_applied: t("A property checks nothing"),
    unchecked_value: t("A value is used without a check"),
    unhandled_deadline: t("No route handles a deadline"),
    unhandled_child_failure: t("No route handles a failed sub-process"),
    unsent_signal: t("A signal is never sent"),
    unbounded_loop: t("Only the guard ends a loop"),
    unmarked_loop: t("A route back repeats an effect"),
    effect_after_failure: t("An error route adds a second effect"),
    unreached_activity: t("A step is never reached"),
    unreached_route: t("A route is never taken"),
  })[kind] ?? reasonLabel(kind);

export function headline({ verdict, findings }) {
  const errors = findings.filter(({ severity }) => severity === "error").length;
  const counts = { errors, warnings: findings.length - errors };
  if (verdict === "fail") return t("Errors: {errors} · Warnings: {warnings}", counts);
  if (verdict === "incomplete") return t("Incomplete: the flow is not verified");
  return findings.length ? t("No errors · Warnings: {warnings}", counts) : t("No problems");
}

/** How far the verdict reaches. */
export function coverage({ cutShort, unusualDone, states }) {
  const cause = {
    seconds: t("The search ran out of time, so there may be more to find."),
    states: t("The search reached its limit of states, so there may be more to find."),
    errors: t("The search stopped soon after its first error, so there may be more to find."),
    values: t("An input, form or output has too many combinations of values, so only some were tried."),
  }[cutShort];
  const tried = unusualDone !== null && t("Every story with at most {count} unusual steps was tried, in {states} states.", { count: unusualDone, states: count(states) });
  const trusted = !cutShort && t("It is taken on trust that a value of no declared type suits its use, and that no caller sets a counter.");
  return [cause, tried, trusted].filter(Boolean).join(" ");
}

/** What happens in one step of a story. Its value is shown beside this. */
export function stepSentence(step, nameOf) {
  const { name, action, target, afterMs, activityId } = step;
  const values = { name, step: activityId && nameOf(activityId) };
  const answer = [name === "SEND" && action ? null : operationLabel(name), action && actionLabel(action), target && `→ ${nameOf(target)}`].filter(Boolean).join(" ");
  const sentence = {
    start: name === "interrupt" ? t("A message interrupts the turn") : name ? t("The next turn starts") : t("The flow starts"),
    succeed: name ? t("{step}: {name} returns", values) : t("{step} returns", values),
    reply: t("{step}: the model answers", values),
    call: t("{step}: the model calls {name}", values),
    fail: t("{step} fails with {name}", values),
    operate: t("{step}: a person chooses {answer}", { ...values, answer }),
    recall: t("{step}: the answer is recalled", values),
    signal: t("The signal {name} comes", values),
    wait: name === "deadline passes" ? t("{step}: the deadline passes", values) : t("{step}: its time comes", values),
  }[step.do];
  return afterMs ? t("{sentence}, {time} later", { sentence, time: duration(afterMs) }) : sentence;
}
