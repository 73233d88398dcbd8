id: reviews
description: Parallel reviews with every operation, routes back, a deadline and a password.
variables:
  key: {type: password, required: true}
  notes: {type: array, default: []}
guards: {maxBackward: 2, maxGlobalBackward: 3}
activities:
  - {id: start, type: START}
  - {id: draft, type: TASK, config: {skill: work, input: {text: "{{ key }}"}}}
  - id: legal
    type: HUMAN
    subMode: CHOICE
    config: &review
      prompt: Is it right?
      actions: [approve, redo, drop]
      operations: [SPECIAL_SEND, RETURN, WITHDRAW, DELEGATE_H2H, DELEGATE_H2A, DELEGATE_H2T]
      specialTargets: [director, post]
      delegateAgent: {system: You review.}
      delegateSkill: decide
    set: [{variable: notes, op: append, value: "{{ output.action }}"}]
  - {id: figures, type: TASK, config: {skill: work}}
  - {id: finance, type: HUMAN, subMode: CHOICE, timeout: 1h, config: *review}
  - id: director
    type: HUMAN
    subMode: FORM
    config:
      prompt: Sign?
      actions: [sign, redo]
      fields: {pin: {type: password}, scan: {type: file}}
      assignees: ["role:director"]
      operations: [RETURN, WITHDRAW]
  - {id: post, type: TASK, subMode: HTTP, retry: {attempts: 2}, config: {method: POST, url: "https://bank.example/pay", json: {key: "{{ key }}"}}}
  - {id: notify, type: TASK, config: {skill: send, input: {text: "{{ key }}"}}}
  - {id: last, type: HUMAN, config: {prompt: Done?, operations: [RETURN]}}
  - {id: end, type: END}
routes:
  - {from: start, to: draft}
  - {from: draft, to: legal}
  - {from: draft, to: figures}
  - {from: figures, to: finance}
  - {from: legal, to: director, when: output.action == "approve"}
  - {from: legal, to: draft, when: output.action == "redo", backward: true}
  - {from: legal, to: end, otherwise: true}
  - {from: finance, to: director, when: output.action == "approve"}
  - {from: finance, to: figures, when: output.action == "redo", backward: true}
  - {from: finance, to: end, onError: true}
  - {from: director, to: post, when: output.action == "sign"}
  - {from: director, to: legal, otherwise: true, backward: true}
  - {from: post, to: notify}
  - {from: notify, to: last}
  - {from: last, to: end}
