# The child that `instances` runs for each item.
id: item
activities:
  - {id: start, type: START}
  - {id: work, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1s}}
  - {id: end, type: END}
routes:
  - {from: start, to: work}
  - {from: work, to: end}
