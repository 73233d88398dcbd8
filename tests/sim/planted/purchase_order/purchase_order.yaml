id: purchase_order
description: Small orders go straight out. Others need a manager, and from 10,000 also legal and finance.
variables:
  supplier: {type: string, required: true}
  amount: {type: number, required: true}
activities:
  - {id: start, type: START}
  - {id: vet, type: TASK, config: {skill: vet_supplier, input: {supplier: "{{ supplier }}"}}}
  - {id: tier, type: TASK, subMode: PASS}
  - id: manager
    type: HUMAN
    subMode: CHOICE
    timeout: 3d
    config: {prompt: "Buy from {{ supplier }} for {{ amount }}?", actions: [approve, reject], assignees: ["role:manager"]}
  - {id: large, type: TASK, subMode: PASS}
  - id: legal
    type: HUMAN
    subMode: CHOICE
    config: {prompt: "Are the terms of {{ supplier }} acceptable?", actions: [approve, reject], assignees: ["role:legal"]}
  - id: finance
    type: HUMAN
    subMode: CHOICE
    config: {prompt: "Is there a budget for {{ amount }}?", actions: [approve, reject], assignees: ["role:finance"]}
  - {id: signed, type: TASK, subMode: PASS, join: ALL}
  - id: order
    type: TASK
    config: {skill: place_order, input: {supplier: "{{ supplier }}", amount: "{{ amount }}"}}
    retry: {attempts: 3}
  - {id: ordered, type: END, config: {output: "{{ outputs.order }}"}}
  - {id: refused, type: END, subMode: STOP, config: {output: refused}}
routes:
  - {from: start, to: vet}
  - {from: vet, to: refused, when: output.blocked or amount <= 0}
  - {from: vet, to: tier, otherwise: true}
  - {from: tier, to: order, when: amount <= 500}
  - {from: tier, to: manager, when: amount > 500}
  - {from: manager, to: refused, when: output.action == "reject"}
  - {from: manager, to: large, when: amount >= 10000}
  - {from: manager, to: order, otherwise: true}
  - {from: manager, to: refused, onError: true}
  - {from: large, to: legal}
  - {from: large, to: finance}
  - {from: legal, to: signed, when: output.action == "approve"}
  - {from: legal, to: refused, otherwise: true}
  - {from: finance, to: signed, when: output.action == "approve"}
  - {from: finance, to: refused, otherwise: true}
  - {from: signed, to: order}
  - {from: order, to: ordered}
properties:
  - {before: order, holds: amount <= 500 or outputs.manager.action == "approve"}
