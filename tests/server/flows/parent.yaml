id: parent
activities:
  - {id: start, type: START}
  - {id: call, type: SUBPROCESS, config: {flow: ask}}
  - {id: end, type: END, config: {output: "{{ outputs.call }}"}}
routes:
  - {from: start, to: call}
  - {from: call, to: end}
