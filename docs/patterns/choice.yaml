# One branch runs, and `merge` starts when it arrives.
id: choice
variables:
  amount: {type: number, default: 500}
activities:
  - {id: start, type: START}
  - {id: large, type: TASK, subMode: PASS}
  - {id: small, type: TASK, subMode: PASS}
  - {id: merge, type: TASK, subMode: PASS}
  - {id: end, type: END}
routes:
  - {from: start, to: large, when: amount > 100}
  - {from: start, to: small, otherwise: true}
  - {from: large, to: merge}
  - {from: small, to: merge}
  - {from: merge, to: end}
