id: item
variables:
  number: {type: number}
activities:
  - {id: start, type: START}
  - {id: end, type: END}
routes: [{from: start, to: end, when: number != 47}]
