id: payroll
description: Pays a building site's timesheets for one week, and has the totals booked.
variables:
  week: {type: string, required: true}
  total: {type: number, default: 0, internal: true}
  paidCount: {type: number, default: 0, internal: true}
activities:
  - {id: start, type: START}
  - {id: sheets, type: TASK, config: {skill: fetch_timesheets, input: {week: "{{ week }}"}}}
  - id: slips
    type: SUBPROCESS
    subMode: EACH
    config:
      flow: payslip
      items: "{{ outputs.sheets }}"
      input: {employee: "{{ item.employee }}", hours: "{{ item.hours }}", rate: "{{ item.rate }}"}
      concurrency: 4
    set:
      - {variable: total, value: "{{ output | map(attribute='amount') | sum }}"}
      - {variable: paidCount, value: "{{ output | selectattr('status', 'eq', 'paid') | list | length }}"}
  - id: book
    type: HUMAN
    config:
      prompt: "Book {{ total }} in wages, on average {{ total / paidCount if paidCount > 0 else 0 }}."
      assignees: ["role:accounts"]
  - {id: done, type: END, config: {output: "{{ total }}"}}
  - {id: idle, type: END, config: {output: 0}}
routes:
  - {from: start, to: sheets}
  - {from: sheets, to: slips, when: output | length > 0}
  - {from: sheets, to: idle, otherwise: true}
  - {from: slips, to: book}
  - {from: book, to: done}
