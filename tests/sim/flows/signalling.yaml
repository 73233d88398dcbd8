id: signalling
variables:
  order: {type: string, required: true}
  due: {type: string, required: true}
  patience: {type: number, required: true}
  seen: {type: number, default: 0}
activities:
  - {id: start, type: START}
  - {id: enter, type: HUMAN, subMode: FORM, config: {fields: {n: {type: number, required: true}}}}
  - {id: feed, type: AGENT_EVENT, subMode: LISTEN, config: {event: item, source: follow}}
  - {id: notes, type: AGENT_EVENT, subMode: LISTEN, config: {event: note}}
  - {id: daily, type: AGENT_EVENT, subMode: TIMER, config: {every: 1d, until: "{{ due }}"}}
  - {id: count, type: TASK, subMode: PASS, set: [{variable: seen, op: add, value: 1}]}
  - {id: note, type: AGENT_EVENT, subMode: EMIT, config: {event: note, payload: "{{ outputs.enter.data.n }}"}}
  - {id: heard, type: AGENT_EVENT, config: {event: note}}
  - {id: tell, type: AGENT_EVENT, subMode: EMIT, config: {event: shipped, to: "{{ order }}"}}
  - {id: poll, type: AGENT_EVENT, timeout: "{{ patience }}", config: {event: done, source: follow, filter: payload.n > 2}}
  - {id: review, type: HUMAN, config: {operations: [RETURN]}}
  - {id: counted, type: END}
  - {id: late, type: END, config: {output: "{{ errors.poll.type }}"}}
  - {id: end, type: END}
routes:
  - {from: start, to: enter}
  - {from: enter, to: feed}
  - {from: enter, to: notes}
  - {from: enter, to: daily}
  - {from: feed, to: count}
  - {from: notes, to: count}
  - {from: daily, to: count}
  - {from: count, to: counted}
  - {from: enter, to: heard}
  - {from: enter, to: note}
  - {from: note, to: tell}
  - {from: heard, to: tell}
  - {from: tell, to: poll}
  - {from: poll, to: review}
  - {from: poll, to: late, onError: true}
  - {from: review, to: end}
