# `fixed` runs three children and `listed` one for each item. `beside` waits for neither.
id: instances
variables:
  items: {type: array, default: [a, b]}
activities:
  - {id: start, type: START}
  - {id: fixed, type: SUBPROCESS, subMode: EACH, config: {flow: item, items: [1, 2, 3]}}
  - {id: listed, type: SUBPROCESS, subMode: EACH, config: {flow: item, items: "{{ items }}"}}
  - {id: beside, type: TASK, subMode: PASS}
  - {id: end, type: END}
routes:
  - {from: start, to: fixed}
  - {from: fixed, to: listed}
  - {from: listed, to: end}
  - {from: start, to: beside}
  - {from: beside, to: end}
