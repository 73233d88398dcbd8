id: payslip
description: Pays one timesheet. A foreman checks more than 60 hours.
variables:
  employee: {type: string, required: true}
  hours: {type: number, required: true}
  rate: {type: number, required: true}
activities:
  - {id: start, type: START}
  - id: foreman
    type: HUMAN
    subMode: CHOICE
    timeout: 1d
    config: {prompt: "Did {{ employee }} work {{ hours }} hours?", actions: [confirm, dispute], assignees: ["role:foreman"]}
  - id: transfer
    type: TASK
    config: {skill: transfer_wage, input: {employee: "{{ employee }}", amount: "{{ hours * rate }}"}}
  - {id: paid, type: END, config: {output: {status: paid, amount: "{{ hours * rate }}"}}}
  - {id: held, type: END, config: {output: {status: held, amount: 0}}}
  - {id: unanswered, type: END, config: {output: {status: unanswered, amount: 0}}}
routes:
  - {from: start, to: held, when: hours <= 0 or rate <= 0}
  - {from: start, to: foreman, when: hours > 60}
  - {from: start, to: transfer, otherwise: true}
  - {from: foreman, to: transfer, when: output.action == "confirm"}
  - {from: foreman, to: held, otherwise: true}
  - {from: foreman, to: unanswered, onError: true}
  - {from: transfer, to: paid}
