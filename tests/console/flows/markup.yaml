id: markup
name: <b>Markup</b>
variables:
  text: {type: string, label: Text}
  file: {type: file, label: File}
activities:
  - {id: start, type: START}
  - {id: reply, name: <i>Reply</i>, type: LLM_AGENT, config: {prompt: Reply with markup}}
  - {id: publish, type: TASK, config: {skill: publish, input: {text: "{{ text }}"}}}
  - {id: confirm, type: HUMAN, config: {prompt: "{{ text }}"}}
  - {id: end, type: END, config: {output: "{{ text }}"}}
routes:
  - {from: start, to: reply}
  - {from: reply, to: publish}
  - {from: publish, to: confirm}
  - {from: confirm, to: end}
