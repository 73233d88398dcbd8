# `each` starts for every arrival.
id: multi_merge
activities:
  - {id: start, type: START}
  - {id: quick, type: TASK, subMode: PASS}
  - {id: slow, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1s}}
  - {id: each, type: TASK, subMode: PASS, join: EACH}
  - {id: end, type: END}
routes:
  - {from: start, to: quick}
  - {from: start, to: slow}
  - {from: quick, to: each}
  - {from: slow, to: each}
  - {from: each, to: end}
