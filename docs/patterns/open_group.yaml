# Each `item` signal starts a branch until `close` comes. `after` waits for all of them.
id: open_group
activities:
  - {id: start, type: START}
  - {id: after, type: TASK, subMode: PASS}
  - id: intake
    type: SCENE_GROUP
    config:
      activities:
        - {id: open, type: START}
        - {id: item, type: AGENT_EVENT, subMode: LISTEN, config: {event: item}}
        - {id: work, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1s}}
        - {id: close, type: AGENT_EVENT, subMode: WAIT, config: {event: close}}
        - {id: done, type: END}
      routes:
        - {from: open, to: item}
        - {from: item, to: work}
        - {from: work, to: done}
        - {from: open, to: close}
        - {from: close, to: done}
  - {id: end, type: END}
routes:
  - {from: start, to: intake}
  - {from: intake, to: after}
  - {from: after, to: end}
