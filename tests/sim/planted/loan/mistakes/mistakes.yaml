- name: zero_income
  file: affordability.yaml
  old: "when: income >= 1}"
  new: "when: income >= 0}"
  activity: bureau
  what: An income of zero is divided by, and the error route hides the failure.
  expect: error

- name: no_credit_history
  file: affordability.yaml
  old: "  - {from: bureau, to: unsure, when: output.score is none}\n"
  new: ""
  activity: bureau
  what: A null score is ordered against a number.
  expect: error

- name: or_for_and
  file: loan.yaml
  old: "\"good\" and amount <= 25000"
  new: "\"good\" or amount <= 25000"
  activity: pay_out
  what: An or in place of an and lets a large loan with a good grade skip the underwriter.
  expect: error

- name: grade_spelt_differently
  file: affordability.yaml
  old: "{grade: good}"
  new: "{grade: Good}"
  activity: grade
  what: The child spells its best grade differently from the parent, so no loan is ever funded without an underwriter.
  expect: error
