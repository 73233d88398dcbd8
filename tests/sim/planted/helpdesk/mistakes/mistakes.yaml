- name: intent_without_route
  file: helpdesk.yaml
  old: "        cancel: The customer wants to leave.\n"
  new: "        cancel: The customer wants to leave.\n        moving: The customer is moving house.\n"
  activity: triage
  what: A new intent has no route.
  expect: error

- name: output_of_failed_step
  file: helpdesk.yaml
  old: "Test the line of {{ customerId }} by hand."
  new: "Test the line of {{ customerId }} by hand. We measured {{ outputs.line_test }}."
  activity: engineer
  what: The task on the error route shows the output of the step that failed, which has none.
  expect: error

- name: one_plan_forgotten
  file: helpdesk.yaml
  old: "to: farewell, when: output.intent == \"cancel\"}"
  new: "to: farewell, when: output.intent == \"cancel\" and outputs.account.plan == \"basic\"}"
  activity: triage
  what: A customer on the family plan who cancels matches no route.
  expect: error

- name: general_route_first
  file: helpdesk.yaml
  old: "  - {from: triage, to: retention, when: output.intent == \"cancel\" and outputs.account.plan == \"business\"}\n  - {from: triage, to: farewell, when: output.intent == \"cancel\"}\n"
  new: "  - {from: triage, to: farewell, when: output.intent == \"cancel\"}\n  - {from: triage, to: retention, when: output.intent == \"cancel\" and outputs.account.plan == \"business\"}\n"
  activity: retention
  what: The general route comes before the special one, so nothing reaches the retention desk.
  expect: warning
