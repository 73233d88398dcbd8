- name: redo_goes_past_payment
  file: refund.yaml
  old: "from: proofread, to: letter,"
  new: "from: proofread, to: propose,"
  activity: pay
  what: Redoing the letter goes back to before the payment, where the amount can be changed and paid again.
  expect: error

- name: return_after_payment
  file: refund.yaml
  old: "operations: [DELEGATE_H2H]"
  new: "operations: [DELEGATE_H2H, RETURN]"
  activity: pay
  what: The letter's writer may RETURN the case to before the payment, where the amount can be changed.
  expect: error

- name: earlier_refunds_ignored
  file: refund.yaml
  old: "amount > 0 and amount <= outputs.order.paid - outputs.order.refunded"
  new: "amount > 0 and amount <= outputs.order.paid"
  activity: pay
  what: The cap ignores what has been refunded already.
  expect: error

- name: returned_on_first_pass
  file: refund.yaml
  old: "{% if returned %} Sent back earlier by {{ returned.by }}.{% endif %}"
  new: " Sent back earlier by {{ returned.by }}."
  activity: approve
  what: The prompt reads who sent the case back even on the first pass, when nobody has.
  expect: error
