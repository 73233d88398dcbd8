id: load_approvals
name: "Load test: two approvals in parallel, then a third"
activities:
  - {id: start, type: START}
  - {id: legal, type: HUMAN, config: {prompt: Is it lawful?}}
  - {id: finance, type: HUMAN, config: {prompt: Is it affordable?}}
  - {id: director, type: HUMAN, join: ALL, config: {prompt: Sign it?}}
  - {id: end, type: END}
routes:
  - {from: start, to: legal}
  - {from: start, to: finance}
  - {from: legal, to: director}
  - {from: finance, to: director}
  - {from: director, to: end}
