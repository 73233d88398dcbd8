id: talk
variables:
  tokens: {type: number, default: 3}
  size: {type: number, default: 1}
  pause: {type: number, default: 0}
activities:
  - {id: start, type: START}
  - id: talk
    type: TASK
    config: {skill: talk, input: {tokens: "{{ tokens }}", size: "{{ size }}", pause: "{{ pause }}"}}
  - {id: end, type: END, config: {output: "{{ outputs.talk }}"}}
routes:
  - {from: start, to: talk}
  - {from: talk, to: end}
