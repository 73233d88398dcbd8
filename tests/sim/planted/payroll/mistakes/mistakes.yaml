- name: average_of_nobody
  file: payroll.yaml
  old: "total / paidCount if paidCount > 0 else 0"
  new: "total / paidCount"
  activity: book
  what: The average divides by zero when every timesheet was held.
  expect: error

- name: child_result_lacks_amount
  file: payslip.yaml
  old: "{status: unanswered, amount: 0}"
  new: "{status: unanswered}"
  activity: slips
  what: After the foreman's deadline the child's result has no amount, which the parent adds up.
  expect: error

- name: optional_site
  file: payroll.yaml
  old: "employee: \"{{ item.employee }}\""
  new: "employee: \"{{ item.employee }} ({{ item.site }})\""
  activity: slips
  what: The input reads a site that some timesheets do not have.
  expect: error

- name: gap_between_hours
  file: payslip.yaml
  old: "when: hours > 60}\n  - {from: start, to: transfer, otherwise: true}"
  new: "when: hours >= 61}\n  - {from: start, to: transfer, when: hours <= 60}"
  activity: start
  what: Hours between 60 and 61 match no route in the child.
  expect: error
