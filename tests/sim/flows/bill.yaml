id: bill
variables:
  amount: {type: number, required: true}
activities:
  - {id: start, type: START}
  - {id: settle, type: TASK, config: {skill: pay, input: {amount: "{{ amount | int }}"}}}
  - {id: check, type: HUMAN, subMode: CHOICE, config: {prompt: Right?, actions: [right, wrong], operations: [RETURN]}}
  - {id: settled, type: END, config: {output: {n: "{{ amount }}"}}}
  - {id: disputed, type: END, subMode: FAIL}
routes:
  - {from: start, to: settle}
  - {from: settle, to: check}
  - {from: check, to: settled, when: output.action == "right"}
  - {from: check, to: disputed, otherwise: true}
