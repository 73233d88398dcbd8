- name: towing_left_blank
  file: motor_claim.yaml
  old: "output.data.towing | default(0)"
  new: "output.data.towing"
  activity: report
  what: The optional towing cost is added with no default.
  expect: error

- name: prior_claims_not_given
  file: motor_claim.yaml
  old: "priorClaims | default(0) > 2"
  new: "priorClaims > 2"
  activity: report
  what: An optional input is ordered against a number, which fails for a small claim when it is left out.
  expect: error

- name: valuation_skips_excess
  file: motor_claim.yaml
  old: "from: adjust, to: settle,"
  new: "from: adjust, to: pay,"
  activity: pay
  what: An accepted valuation goes straight to payment, so one at or under the excess pays nothing or less.
  expect: error

- name: action_without_route
  file: motor_claim.yaml
  old: "actions: [accept, decline]"
  new: "actions: [accept, decline, investigate]"
  activity: adjust
  what: A new action on the adjuster's form has no route.
  expect: error
