// What the engine's names are called on the page.
import { sentenceCase } from "./format.js";
import { language, t } from "./i18n.js";

export function statusLabel(status, pausedReason) {
  const labels = {
    running: t("Running"),
    paused: t("Paused"),
    completed: t("Completed"),
    failed: t("Failed"),
    terminated: t("Terminated"),
    archived: t("Archived"),
    set_aside: t("Set aside"),
    executing: t("Running"),
    routing: t("Rerouted"),
    cancelled: t("Cancelled"),
    HUMAN: t("Waiting for a person"),
    HUMAN_ESCALATION: t("Escalated"),
    OPERATOR: t("Paused"),
  };
  return labels[pausedReason ?? status];
}

export const stateLabel = (state) => ({ paused: t("Waiting"), held: t("Paused"), retrying: t("Waiting to retry"), escalated: t("Escalated") })[state] ?? statusLabel(state);

export const reasonLabel = (reasonCode) =>
  ({
    no_route_matched: t("No route matched"),
    backward_exhausted: t("Sent back too often"),
    global_backward_exceeded: t("Too many moves back in this run"),
    activity_failed: t("The step failed"),
    outcome_unknown: t("The outcome is unknown"),
    repeated_effect: t("This may repeat an earlier call"),
    repeatedly_interrupted: t("The step keeps being interrupted"),
    join_unreachable: t("A join can never start"),
    write_conflict: t("Parallel branches disagree"),
    signal_chain_exceeded: t("Signal chain limit reached"),
    step_limit_exceeded: t("Step limit reached"),
    loop_limit_exceeded: t("Loop limit reached"),
    tool_rounds_exhausted: t("Tool rounds used up"),
    token_budget_exceeded: t("Token budget used up"),
  })[reasonCode];

export const operationLabel = (operation) =>
  ({
    SEND: t("Send"),
    PAUSE: t("Pause"),
    RESUME: t("Resume"),
    TERMINATE: t("Terminate"),
    SPECIAL_SEND: t("Jump ahead"),
    RETURN: t("Send back"),
    WITHDRAW: t("Withdraw"),
    DELEGATE_H2H: t("Delegate"),
    DELEGATE_H2A: t("Hand to agent"),
    DELEGATE_H2T: t("Hand to skill"),
  })[operation];

const commonAction = (action) => new Map([["approve", t("Approve")], ["reject", t("Reject")], ["confirm", t("Confirm")]]).get(action);
export const actionLabel = (action) => commonAction(action) ?? sentenceCase(action);

export const artifactLabel = (type) => new Map([["page", t("page")], ["report", t("report")], ["file", t("file")]]).get(type) ?? type;

export const actorName = (user, impersonator) => (impersonator ? t("{user} (through {impersonator})", { user, impersonator }) : user);

/** What a `human_operation` event says, as a sentence. */
export function operationSentence({ operation, by: user, impersonator, action, target }, nameOf, isEscalation) {
  const by = actorName(user, impersonator);
  const values = { by, action: (language() !== "en" && commonAction(action)) || action, target: target && nameOf(target) };
  if (isEscalation && operation === "SEND") return target ? t("{by} moved on to {target}", values) : t("{by} moved on", values);
  return {
    SEND: action ? t("{by} answered: {action}", values) : t("{by} answered", values),
    PAUSE: t("{by} paused the run", values),
    RESUME: t("{by} resumed", values),
    TERMINATE: t("{by} terminated the run", values),
    SPECIAL_SEND: t("{by} jumped ahead to {target}", values),
    RETURN: target ? t("{by} sent it back to {target}", values) : t("{by} sent it back", values),
    WITHDRAW: t("{by} withdrew", values),
    RECALL: t("{by} recalled the answer", values),
    DELEGATE_H2H: t("{by} delegated it to {target}", { by, target }),
    DELEGATE_H2A: t("{by} handed it to an agent", values),
    DELEGATE_H2T: t("{by} handed it to a skill", values),
    INTERVENE_EXCEPTION: target ? t("{by} stepped in, and went on at {target}", values) : t("{by} stepped in", values),
  }[operation];
}
