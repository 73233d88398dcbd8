id: part
variables:
  size: {type: number, required: true}
activities:
  - {id: start, type: START}
  - {id: measure, type: TASK, config: {skill: work}}
  - {id: ask, type: HUMAN, subMode: CHOICE, config: {prompt: Keep it?, actions: [keep, scrap], operations: [RETURN, WITHDRAW]}}
  - {id: kept, type: END, config: {output: "{{ outputs.measure }}"}}
  - {id: scrapped, type: END, subMode: FAIL, config: {message: It was scrapped.}}
routes:
  - {from: start, to: measure}
  - {from: measure, to: ask, when: size > 100}
  - {from: measure, to: kept, otherwise: true}
  - {from: ask, to: kept, when: output.action == "keep"}
  - {from: ask, to: scrapped, otherwise: true}
