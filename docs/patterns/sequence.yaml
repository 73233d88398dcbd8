# One activity after another.
id: sequence
activities:
  - {id: start, type: START}
  - {id: a, type: TASK, subMode: PASS}
  - {id: b, type: TASK, subMode: PASS}
  - {id: end, type: END}
routes:
  - {from: start, to: a}
  - {from: a, to: b}
  - {from: b, to: end}
