id: tenancy
description: Two inspections price the damage to a flat, and the landlord then collects it in up to three instalments.
variables:
  tenant: {type: string, required: true}
  owed: {type: number, default: 0, internal: true}
  collected: {type: number, default: 0, internal: true}
activities:
  - {id: start, type: START}
  - id: rooms
    type: HUMAN
    subMode: FORM
    config:
      prompt: What will the repairs cost?
      fields: {repairs: {type: number, required: true}}
      assignees: ["role:inspector"]
      operations: [DELEGATE_H2H]
    set: [{variable: owed, op: add, value: "{{ output.data.repairs }}"}]
  - id: meters
    type: TASK
    config: {skill: final_utility_bill, input: {tenant: "{{ tenant }}"}}
    set: [{variable: owed, op: add, value: "{{ output }}"}]
  - {id: total, type: TASK, subMode: PASS, join: ALL}
  - id: collect
    type: TASK
    config: {skill: collect_instalment, input: {tenant: "{{ tenant }}", amount: "{{ (owed / 3) | round(2) }}"}}
    set: [{variable: collected, op: add, value: 1}]
  - {id: month, type: AGENT_EVENT, subMode: TIMER, config: {duration: 30d}}
  - id: landlord
    type: HUMAN
    subMode: CHOICE
    config: {prompt: "{{ collected }} of 3 instalments are in. Take the next?", actions: [next, waive]}
  - {id: arrears, type: HUMAN, config: {prompt: "An instalment from {{ tenant }} failed. Follow it up."}}
  - {id: closed, type: END, config: {output: closed}}
  - {id: handed_over, type: END, config: {output: arrears}}
routes:
  - {from: start, to: rooms}
  - {from: start, to: meters}
  - {from: rooms, to: total}
  - {from: meters, to: total}
  - {from: total, to: collect, when: owed > 0}
  - {from: total, to: closed, otherwise: true}
  - {from: collect, to: month, when: collected < 3}
  - {from: collect, to: closed, otherwise: true}
  - {from: collect, to: arrears, onError: true}
  - {from: month, to: landlord}
  - {from: landlord, to: collect, when: output.action == "next", backward: true, rework: false}
  - {from: landlord, to: closed, otherwise: true}
  - {from: arrears, to: handed_over}
properties:
  - atEnd: effects.collect_instalment | length <= 3
