id: motor_claim
description: A driver reports damage, an adjuster values larger claims, and the insurer pays what exceeds the excess.
variables:
  policyId: {type: string, required: true}
  priorClaims: {type: number}
  damage: {type: number, default: 0, internal: true}
activities:
  - {id: start, type: START}
  - {id: policy, type: TASK, config: {skill: look_up_policy, input: {policy_id: "{{ policyId }}"}}}
  - id: report
    type: HUMAN
    subMode: FORM
    timeout: 14d
    config:
      prompt: Tell us what happened.
      fields:
        repairs: {type: number, required: true}
        towing: {type: number}
        witness: {type: string}
    set: [{variable: damage, value: "{{ output.data.repairs + output.data.towing | default(0) }}"}]
  - id: adjust
    type: HUMAN
    subMode: FORM
    config:
      prompt: "Claimed: {{ damage }}. Witness: {{ outputs.report.data.witness | default('none') }}."
      actions: [accept, decline]
      fields:
        valuation: {type: number, required: true}
      assignees: ["role:adjuster"]
    set: [{variable: damage, value: "{{ output.data.valuation }}"}]
  - {id: settle, type: TASK, subMode: PASS}
  - id: pay
    type: TASK
    config: {skill: pay_claim, input: {policy_id: "{{ policyId }}", amount: "{{ damage - outputs.policy.excess }}"}}
  - {id: paid, type: END, config: {output: paid}}
  - {id: closed, type: END, config: {output: closed}}
routes:
  - {from: start, to: policy}
  - {from: policy, to: report, when: output.active}
  - {from: policy, to: closed, otherwise: true}
  - {from: report, to: adjust, when: damage > 2000 or priorClaims | default(0) > 2}
  - {from: report, to: settle, otherwise: true}
  - {from: report, to: closed, onError: true, when: error.type == "Timeout"}
  - {from: adjust, to: settle, when: output.action == "accept"}
  - {from: adjust, to: closed, when: output.action == "decline"}
  - {from: settle, to: pay, when: damage > outputs.policy.excess}
  - {from: settle, to: closed, otherwise: true}
  - {from: pay, to: paid}
properties:
  - atEnd: not effects.pay_claim or effects.pay_claim[0].amount > 0
