id: paying
name: Pay a supplier
variables:
  total: {type: number, default: 0}
activities:
  - {id: start, type: START}
  - {id: add, name: Add the invoice, type: TASK, subMode: PASS, set: [{variable: total, op: add, value: 100}]}
  - id: pay
    name: Pay
    type: TASK
    config: {skill: double, input: {number: "{{ total }}"}, effect: true}
  - {id: review, name: Review, type: HUMAN, config: {operations: [RETURN]}}
  - {id: end, type: END}
routes:
  - {from: start, to: add}
  - {from: add, to: pay}
  - {from: pay, to: review}
  - {from: review, to: end}
