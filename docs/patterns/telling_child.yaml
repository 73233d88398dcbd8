id: telling_child
activities:
  - {id: start, type: START}
  - {id: tell, type: AGENT_EVENT, subMode: EMIT, config: {event: halfway, payload: {percent: 50}}}
  - {id: rest, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1s}}
  - {id: end, type: END}
routes:
  - {from: start, to: tell}
  - {from: tell, to: rest}
  - {from: rest, to: end}
