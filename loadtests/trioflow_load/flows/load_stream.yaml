id: load_stream
name: "Load test: a streamed reply"
activities:
  - {id: start, type: START}
  - {id: reply, type: LLM_AGENT, config: {prompt: Describe a river in two sentences.}}
  - {id: end, type: END, config: {output: "{{ outputs.reply.text }}"}}
routes:
  - {from: start, to: reply}
  - {from: reply, to: end}
