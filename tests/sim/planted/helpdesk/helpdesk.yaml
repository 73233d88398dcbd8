id: helpdesk
description: Sorts a telecom customer's message, has the right desk answer it, and sends the reply.
variables:
  customerId: {type: string, required: true}
  message: {type: string, required: true}
  reply: {type: string, default: "", internal: true}
activities:
  - {id: start, type: START}
  - {id: account, type: TASK, config: {skill: look_up_account, input: {customer_id: "{{ customerId }}"}}}
  - id: triage
    type: LLM_AGENT
    subMode: INTENT
    config:
      prompt: "{{ message }}"
      intents:
        billing: A question about a bill.
        outage: The line is down or slow.
        cancel: The customer wants to leave.
  - id: billing
    type: LLM_AGENT
    config:
      prompt: "Customer {{ customerId }} asks: {{ message }}"
      tools: [{skill: list_invoices}, {skill: grant_credit, confirm: true}]
      assignees: ["role:billing"]
    set: [{variable: reply, value: "{{ output.text }}"}]
  - id: line_test
    type: TASK
    config: {skill: measure_line, input: {customer_id: "{{ customerId }}"}}
    set: [{variable: reply, value: "Your line runs at {{ output }} Mbit/s."}]
  - id: engineer
    type: HUMAN
    subMode: FORM
    config: {prompt: "Test the line of {{ customerId }} by hand.", fields: {finding: {type: string, required: true}}}
    set: [{variable: reply, value: "{{ output.data.finding }}"}]
  - id: retention
    type: HUMAN
    subMode: FORM
    config: {prompt: "Make an offer to {{ outputs.account.name }}.", fields: {offer: {type: string, required: true}}}
    set: [{variable: reply, value: "{{ output.data.offer }}"}]
  - id: farewell
    type: TASK
    subMode: PASS
    set: [{variable: reply, value: You can end your contract on your account page.}]
  - id: answer
    type: TASK
    config: {skill: send_reply, input: {customer_id: "{{ customerId }}", text: "{{ reply }}"}}
  - {id: end, type: END, config: {output: "{{ outputs.triage.intent }}"}}
routes:
  - {from: start, to: account}
  - {from: account, to: triage}
  - {from: triage, to: billing, when: output.intent == "billing"}
  - {from: triage, to: line_test, when: output.intent == "outage"}
  - {from: triage, to: retention, when: output.intent == "cancel" and outputs.account.plan == "business"}
  - {from: triage, to: farewell, when: output.intent == "cancel"}
  - {from: billing, to: answer}
  - {from: line_test, to: answer}
  - {from: line_test, to: engineer, onError: true}
  - {from: engineer, to: answer}
  - {from: retention, to: answer}
  - {from: farewell, to: answer}
  - {from: answer, to: end}
