id: reminder
description: Reminds each day until the answer comes. The timer ends with its group.
variables:
  reminders: {type: number, default: 0}
activities:
  - {id: start, type: START}
  - id: asking
    type: SCENE_GROUP
    config:
      activities:
        - {id: open, type: START}
        - {id: answer, type: AGENT_EVENT, config: {event: answer}}
        - {id: daily, type: AGENT_EVENT, subMode: TIMER, config: {every: 1d}}
        - {id: remind, type: TASK, subMode: PASS, set: [{variable: reminders, op: add, value: 1}]}
        - {id: done, type: END}
      routes:
        - {from: open, to: answer}
        - {from: answer, to: done}
        - {from: open, to: daily}
        - {from: daily, to: remind}
        - {from: remind, to: done}
  - {id: end, type: END, config: {output: "{{ reminders }}"}}
routes:
  - {from: start, to: asking}
  - {from: asking, to: end}
