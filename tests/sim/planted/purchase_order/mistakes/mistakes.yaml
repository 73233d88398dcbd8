- name: gap_at_500
  file: purchase_order.yaml
  old: "to: order, when: amount <= 500"
  new: "to: order, when: amount < 500"
  activity: tier
  what: An amount of exactly 500 matches neither tier.
  expect: error

- name: refusal_does_not_stop
  file: purchase_order.yaml
  old: "type: END, subMode: STOP,"
  new: "type: END,"
  activity: signed
  what: A rejection by legal or finance ends only its own branch, so the join can never start.
  expect: error

- name: size_before_answer
  file: purchase_order.yaml
  old: "  - {from: manager, to: refused, when: output.action == \"reject\"}\n  - {from: manager, to: large, when: amount >= 10000}\n"
  new: "  - {from: manager, to: large, when: amount >= 10000}\n  - {from: manager, to: refused, when: output.action == \"reject\"}\n"
  activity: order
  what: The amount is tested before the manager's answer, so a large order that the manager rejected can still be placed.
  expect: error

- name: deadline_unhandled
  file: purchase_order.yaml
  old: "  - {from: manager, to: refused, onError: true}\n"
  new: ""
  activity: manager
  what: The manager's deadline has no error route.
  expect: warning
