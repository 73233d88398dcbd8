id: price_feed
name: Price feed
description: Follows prices over a WebSocket for a while, and collects those above a limit.
variables:
  url: {type: string, default: "ws://127.0.0.1:8765"}
  limit: {type: number, default: 105}
  seconds: {type: number, default: 10}
  alerts: {type: array, default: [], internal: true}
activities:
  - {id: start, type: START}
  - id: prices
    name: Follow the feed
    type: AGENT_EVENT
    subMode: LISTEN
    config:
      event: price
      source: follow_prices
      input: {url: "{{ url }}"}
      filter: payload.price > limit
  - id: alert
    name: Note the price
    type: TASK
    subMode: PASS
    set: [{variable: alerts, op: append, value: "{{ outputs.prices.price }}"}]
  - {id: noted, type: END}
  # A LISTEN does not keep its instance alive, so this timer says how long the feed is followed.
  - {id: window, name: Keep watching, type: AGENT_EVENT, subMode: TIMER, config: {duration: "{{ seconds }}"}}
  - {id: done, type: END, config: {output: "{{ alerts }}"}}
routes:
  - {from: start, to: prices}
  - {from: prices, to: alert}
  - {from: alert, to: noted}
  - {from: start, to: window}
  - {from: window, to: done}
