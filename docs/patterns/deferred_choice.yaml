# The first signal to come picks the path, and the other wait is cancelled.
id: deferred_choice
activities:
  - {id: start, type: START}
  - {id: paid, type: AGENT_EVENT, subMode: WAIT, config: {event: paid}}
  - {id: cancelled, type: AGENT_EVENT, subMode: WAIT, config: {event: cancelled}}
  - {id: first, type: TASK, subMode: PASS, join: 1}
  - {id: ship, type: TASK, subMode: PASS}
  - {id: end, type: END}
routes:
  - {from: start, to: paid}
  - {from: start, to: cancelled}
  - {from: paid, to: first}
  - {from: cancelled, to: first}
  - {from: first, to: ship, when: outputs.paid is defined}
  - {from: first, to: end, otherwise: true}
  - {from: ship, to: end}
