id: loan
description: Grades an application, asks an underwriter when in doubt, and pays out once the applicant accepts.
variables:
  applicant: {type: string, required: true}
  income: {type: number, required: true}
  amount: {type: number, required: true}
activities:
  - {id: start, type: START}
  - id: grade
    type: SUBPROCESS
    config: {flow: affordability, input: {applicant: "{{ applicant }}", income: "{{ income }}"}}
  - id: underwrite
    type: HUMAN
    subMode: CHOICE
    config: {prompt: "Lend {{ amount }} to {{ applicant }}?", actions: [lend, decline], assignees: ["role:underwriter"]}
  - id: offer
    type: HUMAN
    subMode: CHOICE
    timeout: 7d
    config: {prompt: "We can lend you {{ amount }}.", actions: [accept, refuse]}
  - {id: pay_out, type: TASK, config: {skill: pay_out, input: {applicant: "{{ applicant }}", amount: "{{ amount }}"}}}
  - {id: funded, type: END, config: {output: funded}}
  - {id: declined, type: END, config: {output: declined}}
routes:
  - {from: start, to: grade, when: amount > 0}
  - {from: start, to: declined, otherwise: true}
  - {from: grade, to: declined, when: output.grade == "poor"}
  - {from: grade, to: offer, when: output.grade == "good" and amount <= 25000}
  - {from: grade, to: underwrite, otherwise: true}
  - {from: underwrite, to: offer, when: output.action == "lend"}
  - {from: underwrite, to: declined, otherwise: true}
  - {from: offer, to: pay_out, when: output.action == "accept"}
  - {from: offer, to: declined, otherwise: true}
  - {from: offer, to: declined, onError: true}
  - {from: pay_out, to: funded}
properties:
  - {before: pay_out, holds: amount <= 25000 or outputs.underwrite is defined}
  - sometimes: result == "funded" and outputs.underwrite is not defined
