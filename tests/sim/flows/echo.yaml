id: echo
guards: {maxSignalChain: 2}
activities:
  - {id: start, type: START}
  - {id: ping, type: AGENT_EVENT, subMode: EMIT, config: {event: ping}}
  - {id: hear, type: AGENT_EVENT, subMode: LISTEN, config: {event: ping}, set: [{variable: heard, op: add, value: 1}]}
  - {id: answer, type: AGENT_EVENT, subMode: EMIT, config: {event: ping}}
  - {id: end, type: END}
variables:
  heard: {type: number, default: 0, internal: true}
routes:
  - {from: start, to: hear}
  - {from: start, to: ping}
  - {from: ping, to: end}
  - {from: hear, to: answer, when: heard < 4}
  - {from: hear, to: end, otherwise: true}
  - {from: answer, to: end}
