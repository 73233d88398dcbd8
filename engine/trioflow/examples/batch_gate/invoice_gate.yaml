id: invoice_gate
name: Invoice gate
description: One invoice of a batch. It is paid if the check is confident or a person approves.
variables:
  invoice: {type: object, label: Invoice, required: true}
activities:
  - {id: start, type: START}
  - id: check
    name: Check the invoice
    type: TASK
    config: {skill: check_invoice, input: {amount: "{{ invoice.amount }}", text: "{{ invoice.text }}"}}
    retry: {attempts: 3}
  - id: review
    name: Review a doubtful one
    type: HUMAN
    subMode: CHOICE
    timeout: 24h
    config:
      prompt: "Pay {{ invoice.amount }} for {{ invoice.number }} ({{ invoice.text }})?"
      actions: [approve, reject]
      assignees: ["role:finance"]
      operations: [DELEGATE_H2H]
  - id: pay
    name: Pay the invoice
    type: TASK
    config: {skill: pay_invoice, input: {number: "{{ invoice.number }}", amount: "{{ invoice.amount }}"}}
    retry: {attempts: 3}
    timeout: 30s
  - {id: paid, type: END, config: {output: paid}}
  - {id: rejected, type: END, config: {output: rejected}}
  - {id: expired, type: END, config: {output: expired}}
routes:
  - {from: start, to: check}
  - {from: check, to: pay, when: output.confidence >= 0.8}
  - {from: check, to: review, otherwise: true}
  - {from: review, to: pay, when: output.action == "approve"}
  - {from: review, to: rejected, otherwise: true}
  - {from: review, to: expired, onError: true}
  - {from: pay, to: paid}
