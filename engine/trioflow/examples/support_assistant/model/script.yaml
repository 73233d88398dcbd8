# What the simulated model says in this example. The first reply whose `when` is in the turn's text is used.
replies:
  - when: "Which desk should answer this? Please refund"
    turns: [{json: {intent: billing}}]
  - when: "Which desk should answer this?"
    turns: [{json: {intent: front}}]
  - when: Please refund B-1
    turns:
      - toolCalls: [{name: send_refund, arguments: {order_id: B-1, amount: 35}}]
      - text: "[simulated] This is billing. I have asked for 35 back for the kettle, and the result is above."
  - when: Please refund B-2
    turns:
      - text: "[simulated] A refund of 480 needs a supervisor, so I am asking one."
        toolCalls: [{name: send_refund, arguments: {order_id: B-2, amount: 480}}]
      - text: "[simulated] The supervisor has answered, as the result above shows."
  - when: my order B-1
    turns:
      - toolCalls: [{name: find_order, arguments: {order_id: B-1}}]
      - text: >-
          [simulated] Order B-1, a kettle, has been delivered. You can write while I am still answering, and I will
          take your message next. If the kettle is not right, write "Please refund B-1".
  - when: You are a shop's front desk
    turns:
      - text: '[simulated] I know a few lines only. Try "Where is my order B-1?" or "Please refund B-1".'
  - when: You are a shop's billing desk
    turns:
      - text: '[simulated] You are still with billing. "Please refund B-2" is over the limit, and needs approval.'
