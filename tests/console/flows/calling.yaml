id: calling
name: Calling
activities:
  - {id: start, type: START}
  - {id: call, name: Have it approved, type: SUBPROCESS, config: {flow: approval}}
  - {id: end, type: END}
routes: [{from: start, to: call}, {from: call, to: end}]
