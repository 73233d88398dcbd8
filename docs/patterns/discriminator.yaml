# `first` starts at the first arrival, and the slower branch is cancelled.
id: discriminator
activities:
  - {id: start, type: START}
  - {id: quick, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1s}}
  - {id: slow, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1h}}
  - {id: first, type: TASK, subMode: PASS, join: 1}
  - {id: end, type: END}
routes:
  - {from: start, to: quick}
  - {from: start, to: slow}
  - {from: quick, to: first}
  - {from: slow, to: first}
  - {from: first, to: end}
