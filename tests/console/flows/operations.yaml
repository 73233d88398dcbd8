id: operations
name: Every operation
activities:
  - {id: start, type: START}
  - {id: draft, name: Draft, type: TASK, subMode: PASS}
  - id: review
    name: Review
    type: HUMAN
    subMode: CHOICE
    config:
      prompt: Publish this?
      actions: [approve, reject]
      assignees: ["role:editor"]
      operations: [SPECIAL_SEND, RETURN, WITHDRAW, DELEGATE_H2H, DELEGATE_H2A, DELEGATE_H2T]
      specialTargets: [publish]
      delegateAgent: {system: You are an editor.}
      delegateSkill: approve
  - {id: proofread, name: Proofread, type: HUMAN, config: {prompt: "Any typos?"}}
  - {id: publish, name: Publish, type: TASK, subMode: PASS}
  - {id: end, type: END}
routes:
  - {from: start, to: draft}
  - {from: draft, to: review}
  - {from: review, to: proofread, when: output.action == "approve"}
  - {from: review, to: proofread, otherwise: true}
  - {from: proofread, to: publish}
  - {from: publish, to: end}
