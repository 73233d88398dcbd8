id: stuck
name: Stuck beside a live branch
variables:
  limit: {type: number, label: Limit, default: 10}
  note: {type: string, label: Note, default: first}
  urgent: {type: boolean, label: Urgent}
  pin: {type: password, label: PIN}
activities:
  - {id: start, type: START}
  - {id: score, name: Score it, type: TASK, config: {skill: double, input: {number: 21}}}
  - {id: accepted, name: Accepted, type: END}
  - {id: nap, name: Cool off, type: AGENT_EVENT, subMode: TIMER, config: {duration: 2h}}
  - {id: rested, type: END}
  - id: hear
    name: Hear of a note
    type: AGENT_EVENT
    config: {event: note, filter: payload.order == 7}
    set: [{variable: note, value: "{{ output.text }}"}]
  - {id: heard, type: END}
routes:
  - {from: start, to: score}
  - {from: score, to: accepted, when: output < limit and pin != "open"}
  - {from: start, to: nap}
  - {from: nap, to: rested}
  - {from: start, to: hear}
  - {from: hear, to: heard}
