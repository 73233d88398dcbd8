id: refund_agent
name: Refund agent
description: An agent looks up orders and proposes refunds, and a person approves, changes or rejects each one.
variables:
  message:
    type: string
    label: The customer's message
    default: Orders A-1, A-2 and A-3 all arrived damaged. Please refund them, and tell me where my return is.
  followUps: {type: array, items: string, default: [], internal: true}
activities:
  - {id: start, type: START}
  - id: triage
    name: What does the customer want?
    type: LLM_AGENT
    subMode: INTENT
    config:
      prompt: "Sort this customer's message: {{ message }}"
      intents:
        refund: The customer wants money back.
        question: Anything else.
  - id: refunds
    name: Settle the refunds
    type: LLM_AGENT
    config:
      system: You work for a shop. Look an order up before you refund it, and never refund more than was paid.
      prompt: "Settle this refund request: {{ message }}"
      tools:
        - {skill: look_up_order}
        - {skill: track_return}
        - {skill: pay_refund, confirm: true}
      maxRounds: 5
  - id: answer
    name: Answer the question
    type: LLM_AGENT
    config:
      system: You work for a shop. Answer briefly.
      prompt: "{{ message }}"
  - {id: refunded, type: END, config: {output: "{{ outputs.refunds.text }}"}}
  - {id: answered, type: END, config: {output: "{{ outputs.answer.text }}"}}
  - id: customer_writes
    name: The customer writes again
    type: AGENT_EVENT
    subMode: LISTEN
    config: {event: customer_message}
  - id: file_follow_up
    name: File the follow-up
    type: TASK
    subMode: PASS
    set: [{variable: followUps, op: append, value: "{{ outputs.customer_writes.text }}"}]
  - {id: filed, type: END}
routes:
  - {from: start, to: triage}
  - {from: triage, to: refunds, when: output.intent == "refund"}
  - {from: triage, to: answer, otherwise: true}
  - {from: refunds, to: refunded}
  - {from: answer, to: answered}
  - {from: start, to: customer_writes}
  - {from: customer_writes, to: file_follow_up}
  - {from: file_follow_up, to: filed}
