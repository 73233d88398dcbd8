id: wait
activities:
  - {id: start, type: START}
  - {id: wait, type: AGENT_EVENT, config: {event: go, senders: [carol]}}
  - {id: end, type: END, config: {output: "{{ outputs.wait }}"}}
routes:
  - {from: start, to: wait}
  - {from: wait, to: end}
