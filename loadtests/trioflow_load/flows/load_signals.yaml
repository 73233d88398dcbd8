id: load_signals
name: "Load test: two signals"
activities:
  - {id: start, type: START}
  - {id: payment, type: AGENT_EVENT, config: {event: paid}}
  - {id: delivery, type: AGENT_EVENT, config: {event: delivered}}
  - {id: end, type: END}
routes:
  - {from: start, to: payment}
  - {from: payment, to: delivery}
  - {from: delivery, to: end}
