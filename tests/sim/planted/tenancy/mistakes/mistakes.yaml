- name: loop_or_rework_unsaid
  file: tenancy.yaml
  old: "backward: true, rework: false}"
  new: "backward: true}"
  activity: collect
  what: The route to the next instalment does not say that it is a loop, so the second collection is a repeated effect.
  expect: error

- name: fourth_instalment
  file: tenancy.yaml
  old: "when: collected < 3}"
  new: "when: collected <= 3}"
  activity: collect
  what: An off-by-one lets a fourth instalment be collected.
  expect: error

- name: assign_for_add
  file: tenancy.yaml
  old: "op: add, value: \"{{ output.data.repairs }}\"}]\n  - id: meters\n    type: TASK\n    config: {skill: final_utility_bill, input: {tenant: \"{{ tenant }}\"}}\n    set: [{variable: owed, op: add, value: \"{{ output }}\"}]\n"
  new: "value: \"{{ output.data.repairs }}\"}]\n  - id: meters\n    type: TASK\n    config: {skill: final_utility_bill, input: {tenant: \"{{ tenant }}\"}}\n    set: [{variable: owed, value: \"{{ output }}\"}]\n"
  activity: rooms
  what: Both parallel inspections assign what is owed in place of adding to it.
  expect: error

- name: withdrawal_before_join
  file: tenancy.yaml
  old: "operations: [DELEGATE_H2H]"
  new: "operations: [DELEGATE_H2H, WITHDRAW]"
  activity: total
  what: The inspector may WITHDRAW, after which the join can never start.
  expect: error
