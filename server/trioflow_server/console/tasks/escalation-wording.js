// Why a guard tripped, and what each answer will do about it. Both depend on the guard and on how far the step got.
import { t } from "../lib/i18n.js";
import { operationLabel } from "../lib/labels.js";
import { terminateWarning } from "./operating.js";

export const isBackwardLimit = ({ reasonCode }) => ["backward_exhausted", "global_backward_exceeded"].includes(reasonCode);

export function causeSentence(reasonCode, name) {
  return {
    no_route_matched: t("“{name}” finished, but none of its routes' conditions holds.", { name }),
    activity_failed: t("“{name}” failed, and no error route was taken.", { name }),
    outcome_unknown: t("A call of “{name}” may or may not have taken effect. Find out before you answer.", { name }),
    repeated_effect: t("“{name}” is about to make a call, although an earlier one may already have done the job.", { name }),
    repeatedly_interrupted: t("The server stopped several times in a row while “{name}” was running.", { name }),
    join_unreachable: t("“{name}” joins several branches, and they have not arrived as it needs.", { name }),
    write_conflict: t("“{name}” and a parallel branch gave one variable different values.", { name }),
    backward_exhausted: t("“{name}” would go back to a step that has reached its limit of returns.", { name }),
    global_backward_exceeded: t("“{name}” would go back, and this run has reached its limit of returns.", { name }),
    step_limit_exceeded: t("This run has used all the steps that it is allowed, so “{name}” has not started.", { name }),
    loop_limit_exceeded: t("“{name}” has used all its rounds, and its condition for ending does not hold.", { name }),
    tool_rounds_exhausted: t("“{name}” has used all its turns with the model, and has no final answer.", { name }),
    token_budget_exceeded: t("“{name}” has used all its tokens, and has no final answer.", { name }),
  }[reasonCode];
}

function resuming(escalation) {
  const { reasonCode, limitSize, hasOutput } = escalation;
  if (isBackwardLimit(escalation)) return t("Raises the limit, and goes back once more.");
  if (limitSize !== null) return t("Raises the limit, and goes on from where it stopped.");
  return (
    {
      no_route_matched: t("Reads its routes again, which helps only if a value has changed. The step does not run again."),
      outcome_unknown: t("Makes the call again. If the first one took effect, it may take effect twice."),
      repeated_effect: t("Makes this call as well. The earlier one is not reversed."),
      join_unreachable: t("The join cannot start by itself. Move on, or go to another step under Edit."),
    }[reasonCode] ??
    (hasOutput ? t("Tries its updates and routes again with the saved output. The step does not run again.") : t("Tries again the work that failed."))
  );
}

const isAboutCall = ({ reasonCode }) => ["outcome_unknown", "repeated_effect"].includes(reasonCode);

function movingOn(escalation, target) {
  const { reasonCode, hasOutput, earlierCall } = escalation;
  if (reasonCode === "join_unreachable") return t("Starts the join with what has arrived, and cancels the work that could only have led there.");
  const way = target ? t("The run goes on at “{target}”.", { target }) : t("Its routes then decide where the run goes.");
  if (isBackwardLimit(escalation)) return `${t("Does not go back.")} ${way}`;
  if (reasonCode === "write_conflict") return `${t("Keeps the value that was there first.")} ${way}`;
  if (earlierCall?.succeeded) return `${t("Goes on with the earlier call's result, unless you give another.")} ${target ? way : ""}`;
  if (isAboutCall(escalation)) return `${t("Does not make this call, and takes what you give as its result.")} ${target ? way : ""}`;
  return `${hasOutput ? t("Keeps the step's output, unless you give another.") : t("Leaves the step's work unfinished. Its output is what you give, or else what it has so far.")} ${way}`;
}

function editing(escalation, target) {
  const saves = t("Saves the variables that you change.");
  if (target) return `${saves} ${t("The run goes on at “{target}”.", { target })} ${t("Going back runs that step again, and going ahead skips the steps between.")}`;
  if (escalation.reasonCode === "write_conflict") return `${saves} ${t("The value that you give replaces those of both branches.")}`;
  return `${saves} ${resuming(escalation)} ${isAboutCall(escalation) ? t("If its input changes, it counts as a new call, and nobody is asked again.") : ""}`;
}

/** An answer's tab, its button and its explanation. `target` is the name of the step that was picked. */
export function answerWording(operation, task, target) {
  const { escalation } = task;
  const repeats = escalation.reasonCode === "repeated_effect";
  return {
    INTERVENE_EXCEPTION: [t("Edit"), t("Apply and continue"), editing(escalation, target)],
    RESUME: [repeats ? t("Call") : t("Retry"), repeats ? t("Make the call") : t("Resume"), resuming(escalation)],
    SEND: [repeats ? t("Skip") : t("Move on"), t("Move on"), movingOn(escalation, target)],
    TERMINATE: [operationLabel("TERMINATE"), operationLabel("TERMINATE"), terminateWarning(task)],
    DELEGATE_H2H: [operationLabel("DELEGATE_H2H"), operationLabel("DELEGATE_H2H"), t("They can then see this run and give any answer. The run waits until they do.")],
  }[operation];
}
