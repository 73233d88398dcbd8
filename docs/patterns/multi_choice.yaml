# Each branch whose condition holds runs, and `merge` waits for just those.
id: multi_choice
variables:
  amount: {type: number, default: 500}
activities:
  - {id: start, type: START}
  - {id: pick, type: TASK, subMode: PASS, split: ALL}
  - {id: clerk, type: TASK, subMode: PASS}
  - {id: manager, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1s}}
  - {id: board, type: TASK, subMode: PASS}
  - {id: merge, type: TASK, subMode: PASS}
  - {id: end, type: END}
routes:
  - {from: start, to: pick}
  - {from: pick, to: clerk, when: amount > 0}
  - {from: pick, to: manager, when: amount > 100}
  - {from: pick, to: board, when: amount > 1000}
  - {from: clerk, to: merge}
  - {from: manager, to: merge}
  - {from: board, to: merge}
  - {from: merge, to: end}
