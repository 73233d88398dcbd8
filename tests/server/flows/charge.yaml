id: charge
activities:
  - {id: start, type: START}
  - {id: charge, type: TASK, config: {skill: charge}}
  - {id: end, type: END, config: {output: "{{ outputs.charge }}"}}
routes:
  - {from: start, to: charge}
  - {from: charge, to: end}
