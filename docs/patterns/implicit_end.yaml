# Each branch ends by itself, and the instance completes when no work is left.
id: implicit_end
activities:
  - {id: start, type: START}
  - {id: quick, type: TASK, subMode: PASS}
  - {id: slow, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1s}}
  - {id: other_end, type: END}
  - {id: end, type: END}
routes:
  - {from: start, to: quick}
  - {from: start, to: slow}
  - {from: quick, to: end}
  - {from: slow, to: other_end}
