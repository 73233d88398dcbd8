id: repaid
variables:
  total: {type: number, default: 0}
activities:
  - {id: start, type: START}
  - {id: add, type: TASK, subMode: PASS, set: [{variable: total, op: add, value: 100}]}
  - {id: settle, type: TASK, config: {skill: pay, input: {amount: "{{ total | int }}"}}}
  - {id: review, type: HUMAN, config: {prompt: Paid?, operations: [RETURN]}}
  - {id: end, type: END}
routes:
  - {from: start, to: add}
  - {from: add, to: settle}
  - {from: settle, to: review}
  - {from: review, to: end}
