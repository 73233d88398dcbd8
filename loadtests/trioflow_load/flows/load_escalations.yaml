id: load_escalations
name: "Load test: two guards trip"
variables:
  currency: {type: string, default: XXX}
  rounds: {type: array, items: number, default: []}
guards: {maxBackward: 2}
activities:
  - {id: start, type: START}
  - {id: account, type: TASK, subMode: PASS}
  - {id: rework, type: TASK, subMode: PASS, set: [{variable: rounds, op: append, value: 1}]}
  - {id: inspect, type: TASK, subMode: PASS}
  - {id: end, type: END}
routes:
  - {from: start, to: account}
  # No route takes the default currency.
  - {from: account, to: rework, when: currency == "EUR"}
  - {from: rework, to: inspect}
  # Four rounds need three moves back, which is one too many.
  - {from: inspect, to: rework, backward: true, when: rounds | length < 4}
  - {from: inspect, to: end, otherwise: true}
