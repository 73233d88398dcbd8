id: chat
variables:
  message: {type: string, default: Hello}
activities:
  - {id: start, type: START}
  - {id: reply, type: LLM_AGENT, retry: {backoff: 1ms}, config: {prompt: "{{ message }}"}}
  - {id: end, type: END, config: {output: {text: "{{ outputs.reply.text }}", earlier: "{{ histories }}"}}}
routes:
  - {from: start, to: reply}
  - {from: reply, to: end}
