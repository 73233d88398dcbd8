# What the simulated model says in this example. It is unreliable on purpose, and needs eight rounds.
replies:
  - when: "Sort this customer's message"
    turns:
      - json: {intent: refund}
  - when: Settle this refund request
    turns:
      - thinking: I need the price of each order first.
        text: "[simulated] Let me look at the three orders."
        toolCalls:
          - {name: look_up_order, arguments: {order_id: A-1}}
          - {name: look_up_order, arguments: {order_id: A-2}}
          - {name: look_up_order, arguments: {order_id: A-3}}
        faults: [rate_limit]
      - text: " All three were delivered, so I propose to refund each in full."
        toolCalls:
          - {name: pay_refund, arguments: {order_id: A-1, amount: 40}}
          - {name: pay_refund, arguments: {order_id: A-2, amount: 120}}
          - {name: pay_refund, arguments: {order_id: A-3, amount: 15}}
        faults: [cut]
      - &track
        toolCalls: [{name: track_return, arguments: {order_id: A-1}}]
      - *track
      - *track
      - *track
      - *track
      - text: "[simulated] The approved refunds are on their way. The carrier cannot locate your return just now."
