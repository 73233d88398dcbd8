id: told_parent
description: Hears from its child while the child is still at work.
activities:
  - {id: start, type: START}
  - {id: child, type: SUBPROCESS, config: {flow: telling_child}}
  - {id: halfway, type: AGENT_EVENT, config: {event: halfway}}
  - {id: both, type: TASK, subMode: PASS}
  - {id: end, type: END, config: {output: "{{ outputs.halfway.percent }}"}}
routes:
  - {from: start, to: child}
  - {from: start, to: halfway}
  - {from: child, to: both}
  - {from: halfway, to: both}
  - {from: both, to: end}
