id: support_assistant
name: Support assistant
description: A chat that remembers. It hands refunds over to billing, where one of more than 100 needs approval.
chat: {}
variables:
  message: {type: string, label: Your message, default: "Where is my order B-1?"}
  desk: {type: string, default: front, scope: chat, internal: true}
activities:
  - {id: start, type: START}
  - id: triage
    name: Which desk?
    type: LLM_AGENT
    subMode: INTENT
    config:
      prompt: "Which desk should answer this? {{ message }}"
      intents:
        billing: The customer wants money back.
        front: Anything else.
  - id: front_desk
    name: Front desk
    type: LLM_AGENT
    config:
      system: You are a shop's front desk. Look an order up before you speak of it, and answer briefly.
      prompt: "{{ message }}"
      tools:
        - {skill: find_order, input: {customer: "{{ userId }}"}}
  - id: hand_off
    name: Hand off to billing
    type: TASK
    subMode: PASS
    set: [{variable: desk, value: billing}]
  - id: billing_desk
    name: Billing desk
    type: LLM_AGENT
    config:
      system: You are a shop's billing desk. Never refund more than was paid.
      prompt: "{{ message }}"
      tools:
        - {skill: find_order, input: {customer: "{{ userId }}"}}
        - {skill: send_refund, input: {customer: "{{ userId }}"}, confirm: arguments.amount > 100}
      assignees: ["role:supervisor"]
  - {id: answered, type: END, config: {output: "{{ outputs.front_desk.text }}"}}
  - {id: settled, type: END, config: {output: "{{ outputs.billing_desk.text }}"}}
routes:
  - {from: start, to: billing_desk, when: desk == "billing"}
  - {from: start, to: triage, otherwise: true}
  - {from: triage, to: hand_off, when: output.intent == "billing"}
  - {from: triage, to: front_desk, otherwise: true}
  - {from: hand_off, to: billing_desk}
  - {from: front_desk, to: answered}
  - {from: billing_desk, to: settled}
