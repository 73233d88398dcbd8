id: batch
name: A batch
activities:
  - {id: start, type: START}
  - id: each
    name: Check each
    type: SUBPROCESS
    subMode: EACH
    config: {flow: item, items: "{{ numbers }}", input: {number: "{{ item }}"}}
  - {id: end, type: END}
variables:
  numbers: {type: array, items: number}
routes: [{from: start, to: each}, {from: each, to: end}]
