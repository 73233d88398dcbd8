# Both branches run, and `both` starts once they have arrived.
id: parallel
activities:
  - {id: start, type: START}
  - {id: quick, type: TASK, subMode: PASS}
  - {id: slow, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1s}}
  - {id: both, type: TASK, subMode: PASS, join: ALL}
  - {id: end, type: END}
routes:
  - {from: start, to: quick}
  - {from: start, to: slow}
  - {from: quick, to: both}
  - {from: slow, to: both}
  - {from: both, to: end}
