id: story
variables:
  gate: {type: string, required: true}
activities:
  - {id: start, type: START}
  - {id: tell, type: TASK, config: {skill: narrate, input: {gate: "{{ gate }}"}}}
  - {id: end, type: END}
routes: [{from: start, to: tell}, {from: tell, to: end}]
