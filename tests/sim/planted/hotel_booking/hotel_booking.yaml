id: hotel_booking
description: Holds a room until it is paid, cancelled or a day has passed. A guest who complains gets one voucher.
variables:
  guest: {type: string, required: true}
  price: {type: number, required: true}
activities:
  - {id: start, type: START}
  - {id: hold, type: TASK, config: {skill: hold_room, input: {guest: "{{ guest }}"}}}
  - id: paid
    type: AGENT_EVENT
    config:
      event: payment
      filter: payload is mapping and payload.get("amount") is number and payload.amount >= price
  - {id: cancelled, type: AGENT_EVENT, config: {event: cancellation}}
  - {id: lapsed, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1d}}
  - {id: decide, type: TASK, subMode: PASS, join: 1}
  - {id: release, type: TASK, config: {skill: release_room, input: {room: "{{ outputs.hold }}"}}}
  - {id: confirm, type: TASK, config: {skill: confirm_room, input: {room: "{{ outputs.hold }}"}}}
  - {id: checkout, type: AGENT_EVENT, timeout: 60d, config: {event: checkout}}
  - {id: chase, type: HUMAN, config: {prompt: "{{ guest }} never checked out. Close the room."}}
  - {id: complaint, type: AGENT_EVENT, subMode: WAIT, timeout: 60d, config: {event: complaint}}
  - {id: voucher, type: TASK, config: {skill: issue_voucher, input: {guest: "{{ guest }}", amount: 25}}}
  - {id: stayed, type: END, config: {output: stayed}}
  - {id: released, type: END, config: {output: released}}
  - {id: settled, type: END}
routes:
  - {from: start, to: hold}
  - {from: hold, to: paid}
  - {from: hold, to: cancelled}
  - {from: hold, to: lapsed}
  - {from: paid, to: decide}
  - {from: cancelled, to: decide}
  - {from: lapsed, to: decide}
  - {from: decide, to: confirm, when: outputs.paid is defined}
  - {from: decide, to: release, otherwise: true}
  - {from: release, to: released}
  - {from: confirm, to: checkout}
  - {from: confirm, to: complaint}
  - {from: checkout, to: stayed}
  - {from: checkout, to: chase, onError: true}
  - {from: chase, to: stayed}
  - {from: complaint, to: voucher}
  - {from: complaint, to: settled, onError: true}
  - {from: voucher, to: settled}
properties:
  - {atMostOnce: voucher}
  - {before: confirm, holds: outputs.paid is defined}
