# STOP cancels all other work.
id: cancel_case
activities:
  - {id: start, type: START}
  - {id: slow, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1h}}
  - {id: cancel, type: AGENT_EVENT, subMode: WAIT, config: {event: cancel}}
  - {id: end, type: END, subMode: STOP}
routes:
  - {from: start, to: slow}
  - {from: slow, to: end}
  - {from: start, to: cancel}
  - {from: cancel, to: end}
