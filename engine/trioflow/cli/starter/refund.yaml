id: refund
name: Refund
description: A small refund is paid at once, and a person decides on a large one.
variables:
  amount: {type: number, label: Amount, required: true}
activities:
  - {id: start, type: START}
  - id: review
    name: Review the refund
    type: HUMAN
    subMode: CHOICE
    config: {prompt: "Refund {{ amount }}?", actions: [approve, reject], assignees: ["role:support"]}
  - id: pay
    name: Pay the refund
    type: TASK
    config: {skill: pay, input: {amount: "{{ amount }}"}}
    retry: {attempts: 3, backoff: 2s}
    timeout: 30s
  - {id: paid, type: END, config: {output: paid}}
  - {id: rejected, type: END, config: {output: rejected}}
routes:
  - {from: start, to: review, when: amount > 100}
  - {from: start, to: pay, otherwise: true}
  - {from: review, to: pay, when: output.action == "approve"}
  - {from: review, to: rejected, otherwise: true}
  - {from: pay, to: paid}
properties:
  - {before: pay, holds: amount <= 100 or outputs.review.action == "approve"}
  - {atMostOnce: pay}
