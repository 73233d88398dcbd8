id: rounds
variables:
  left: {type: number, required: true}
guards: {maxBackward: 1000, maxGlobalBackward: 1000}
activities:
  - {id: start, type: START}
  - {id: count, type: TASK, subMode: PASS, set: [{variable: left, op: subtract, value: 1}]}
  - {id: end, type: END}
routes:
  - {from: start, to: count}
  - {from: count, to: count, when: left > 0, backward: true}
  - {from: count, to: end, otherwise: true}
