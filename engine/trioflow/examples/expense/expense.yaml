id: expense
name: Expense approval
description: Two checks run in parallel, finance approves a risky claim, and an unknown currency escalates.
variables:
  amount: {type: number, label: Amount, required: true}
  currency: {type: string, label: Currency, default: EUR}
  notes: {type: array, items: string, default: [], internal: true}
activities:
  - {id: start, type: START}
  - id: score
    name: Score the risk
    type: TASK
    config: {skill: score_claim, input: {amount: "{{ amount }}"}}
    set: [{variable: notes, op: append, value: "risk {{ output.risk }}"}]
  - id: budget
    name: Check the budget
    type: TASK
    config: {skill: check_budget, input: {amount: "{{ amount }}"}}
    set: [{variable: notes, op: append, value: "{{ output.left }} left in the budget"}]
  - {id: checked, name: Both checks done, type: TASK, subMode: PASS}
  - id: review
    name: Finance review
    type: HUMAN
    subMode: CHOICE
    config:
      prompt: "Pay {{ amount }} {{ currency }}?"
      actions: [approve, reject]
      assignees: ["role:finance"]
      operations: [RETURN, DELEGATE_H2H]
  - {id: account, name: Pick the account, type: TASK, subMode: PASS}
  - id: pay
    name: Pay the claim
    type: TASK
    config: {skill: pay, input: {amount: "{{ amount }}", currency: "{{ currency }}"}}
    retry: {attempts: 3, backoff: 2s}
    timeout: 30s
  - {id: paid, type: END, config: {output: "{{ outputs.pay }}"}}
  - {id: rejected, type: END, config: {output: rejected}}
routes:
  - {from: start, to: score}
  - {from: start, to: budget}
  - {from: score, to: checked}
  - {from: budget, to: checked}
  - {from: checked, to: review, when: outputs.score.risk > 0.5}
  - {from: checked, to: account, otherwise: true}
  - {from: review, to: account, when: output.action == "approve"}
  - {from: review, to: rejected, otherwise: true}
  # There is no `otherwise` here, so any other currency trips the guard and a person decides.
  - {from: account, to: pay, when: 'currency in ["EUR", "USD"]'}
  - {from: pay, to: paid}
properties:
  - {mayEscalate: account, reason: no_route_matched}
  - {before: pay, holds: outputs.score.risk <= 0.5 or outputs.review.action == "approve"}
  - {atMostOnce: pay}
