- name: voucher_for_each_complaint
  file: hotel_booking.yaml
  old: "subMode: WAIT, timeout: 60d,"
  new: "subMode: LISTEN,"
  activity: voucher
  what: A LISTEN in place of a WAIT issues a second voucher when the complaint comes twice.
  expect: error

- name: lapse_counts_as_paid
  file: hotel_booking.yaml
  old: "to: confirm, when: outputs.paid is defined"
  new: "to: confirm, when: outputs.cancelled is not defined"
  activity: confirm
  what: Whatever is not a cancellation counts as a payment, so a lapsed hold is confirmed.
  expect: error

- name: loser_of_the_race
  file: hotel_booking.yaml
  old: "to: confirm, when: outputs.paid is defined"
  new: "to: confirm, when: outputs.paid.amount >= price"
  activity: decide
  what: The route reads the payment even when the cancellation or the timer won the race.
  expect: error

- name: silence_unhandled
  file: hotel_booking.yaml
  old: "  - {from: complaint, to: settled, onError: true}\n"
  new: ""
  activity: complaint
  what: The wait for a complaint has a deadline but no error route.
  expect: warning
