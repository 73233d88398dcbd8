id: affordability
description: Grades an applicant by credit score and by the share of income that goes on debt.
variables:
  applicant: {type: string, required: true}
  income: {type: number, required: true}
  burden: {type: number, default: 0, internal: true}
activities:
  - {id: start, type: START}
  - id: bureau
    type: TASK
    config: {skill: credit_report, input: {applicant: "{{ applicant }}"}}
    set: [{variable: burden, value: "{{ output.debt / income }}"}]
  - {id: good, type: END, config: {output: {grade: good}}}
  - {id: unsure, type: END, config: {output: {grade: unsure}}}
  - {id: poor, type: END, config: {output: {grade: poor}}}
routes:
  - {from: start, to: bureau, when: income >= 1}
  - {from: start, to: poor, otherwise: true}
  - {from: bureau, to: unsure, when: output.score is none}
  - {from: bureau, to: poor, when: output.score < 550 or burden > 0.6}
  - {from: bureau, to: good, when: output.score >= 700 and burden <= 0.35}
  - {from: bureau, to: unsure, otherwise: true}
  - {from: bureau, to: unsure, onError: true}
