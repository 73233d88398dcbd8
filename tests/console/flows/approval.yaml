id: approval
name: Approval
activities:
  - {id: start, type: START}
  - {id: confirm, name: Confirm it, type: HUMAN, config: {prompt: "Go on?", operations: [DELEGATE_H2H]}}
  - {id: end, type: END}
routes: [{from: start, to: confirm}, {from: confirm, to: end}]
