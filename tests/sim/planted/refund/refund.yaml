id: refund
description: A clerk proposes a refund, a supervisor approves it, and the customer gets the money and a checked letter.
variables:
  orderId: {type: string, required: true}
  amount: {type: number, default: 0, internal: true}
activities:
  - {id: start, type: START}
  - {id: order, type: TASK, config: {skill: look_up_order, input: {order_id: "{{ orderId }}"}}}
  - id: propose
    type: HUMAN
    subMode: FORM
    config:
      prompt: "Paid {{ outputs.order.paid }}, refunded so far {{ outputs.order.refunded }}. How much goes back?"
      fields:
        amount: {type: number, required: true}
    set: [{variable: amount, value: "{{ output.data.amount }}"}]
  - id: approve
    type: HUMAN
    subMode: CHOICE
    config:
      prompt: "Refund {{ amount }}?{% if returned %} Sent back earlier by {{ returned.by }}.{% endif %}"
      actions: [approve, change, reject]
      assignees: ["role:supervisor"]
  - id: pay
    type: TASK
    config: {skill: pay_refund, input: {order_id: "{{ orderId }}", amount: "{{ amount }}"}}
    retry: {attempts: 3, backoff: 5s}
  - id: letter
    type: HUMAN
    subMode: FORM
    config:
      prompt: Write to the customer about refund {{ outputs.pay.reference }}.
      fields:
        text: {type: string, required: true}
      operations: [DELEGATE_H2H]
  - id: proofread
    type: HUMAN
    subMode: CHOICE
    config: {prompt: "{{ outputs.letter.data.text }}", actions: [send, redo], assignees: ["role:supervisor"]}
  - id: mail
    type: TASK
    config: {skill: send_mail, input: {to: "{{ outputs.order.email }}", text: "{{ outputs.letter.data.text }}"}}
  - {id: done, type: END, config: {output: refunded}}
  - {id: declined, type: END, config: {output: declined}}
routes:
  - {from: start, to: order}
  - {from: order, to: propose}
  - {from: propose, to: approve, when: amount > 0 and amount <= outputs.order.paid - outputs.order.refunded}
  - {from: propose, to: declined, otherwise: true}
  - {from: approve, to: pay, when: output.action == "approve"}
  - {from: approve, to: propose, when: output.action == "change", backward: true, rework: true}
  - {from: approve, to: declined, otherwise: true}
  - {from: pay, to: letter}
  - {from: letter, to: proofread}
  - {from: proofread, to: mail, when: output.action == "send"}
  - {from: proofread, to: letter, otherwise: true, backward: true, rework: true}
  - {from: mail, to: done}
properties:
  - {before: pay, holds: amount <= outputs.order.paid - outputs.order.refunded}
