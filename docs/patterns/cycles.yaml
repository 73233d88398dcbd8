# Two cycles that overlap, each with its own way back.
id: cycles
variables:
  rounds: {type: number, default: 0}
activities:
  - {id: start, type: START}
  - {id: a, type: TASK, subMode: PASS}
  - {id: b, type: TASK, subMode: PASS, set: [{variable: rounds, op: add, value: 1}]}
  - {id: c, type: TASK, subMode: PASS}
  - {id: end, type: END}
routes:
  - {from: start, to: a}
  - {from: a, to: b}
  - {from: b, to: a, when: rounds == 1, backward: true}
  - {from: b, to: c, otherwise: true}
  - {from: c, to: b, when: rounds == 2, backward: true}
  - {from: c, to: end, otherwise: true}
