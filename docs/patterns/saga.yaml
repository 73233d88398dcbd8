id: saga
description: Books a trip in three steps. If one fails, those before it are compensated, the latest first.
variables:
  patience: {type: number, default: 900}
activities:
  - {id: start, type: START}
  - {id: flight, type: AGENT_EVENT, timeout: "{{ patience }}", config: {event: flight_booked}}
  - {id: hotel, type: AGENT_EVENT, timeout: "{{ patience }}", config: {event: hotel_booked}}
  - {id: payment, type: AGENT_EVENT, timeout: "{{ patience }}", config: {event: paid}}
  - {id: booked, type: END, config: {output: booked}}
  - {id: cancel_hotel, type: TASK, subMode: PASS}
  - {id: cancel_flight, type: TASK, subMode: PASS}
  - id: given_up
    type: END
    config: {output: "{% for step in errors %}{{ step }}: {{ errors[step].message }}{% endfor %}"}
routes:
  - {from: start, to: flight}
  - {from: flight, to: hotel}
  - {from: hotel, to: payment}
  - {from: payment, to: booked}
  - {from: payment, to: cancel_hotel, onError: true}
  - {from: hotel, to: cancel_flight, onError: true}
  - {from: flight, to: given_up, onError: true}
  - {from: cancel_hotel, to: cancel_flight}
  - {from: cancel_flight, to: given_up}
