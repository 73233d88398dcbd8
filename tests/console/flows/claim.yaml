id: claim
name: Expense claim
variables:
  claimant: {type: string, label: Claimant, default: Mei}
  amount: {type: number, label: Amount, default: 120}
  pin: {type: password}
activities:
  - {id: start, type: START}
  - id: review
    name: Review the claim
    type: HUMAN
    subMode: FORM
    timeout: 3d
    eventDisplayConfigs:
      paused: {icon: ri-hammer-line}
    config:
      prompt: Book this claim?
      actions: [approve, reject]
      actionsWithoutData: [reject]
      operations: [DELEGATE_H2H]
      fields:
        centre: {type: string, label: Cost centre, required: true}
        reason: {type: string, label: Reason, required: true}
        shares: {type: array, items: number, label: Shares}
        code: {type: password, label: Code}
  - {id: end, type: END, config: {output: "{{ outputs.review.data }}"}}
routes: [{from: start, to: review}, {from: review, to: end}]
