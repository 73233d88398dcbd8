id: clash
guards: {onTrip: FAIL}
activities:
  - {id: start, type: START}
  - {id: talk, type: TASK, config: {skill: talk, input: {tokens: 100000, size: 1, pause: 0.001}}}
  - {id: break, type: TASK, config: {skill: break_down}}
  - {id: end, type: END}
routes:
  - {from: start, to: talk}
  - {from: start, to: break}
  - {from: talk, to: end}
  - {from: break, to: end}
