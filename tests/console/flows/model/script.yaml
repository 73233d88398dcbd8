replies:
  - when: Short now
    turns: [{text: "Short <b>it</b> **is**."}]
  - when: Ramble on
    turns:
      - {text: a b c d e f g h i j k l m n o p q r s t u v w x y z, faults: [stall]}
  - when: Transfer twice
    turns:
      - toolCalls: [{name: transfer, arguments: {payee: Ann, sum: 1}}]
      - toolCalls: [{name: transfer, arguments: {payee: Ann, sum: 2}}]
      - text: Both are sent.
  - when: Transfer it
    turns:
      - toolCalls: [{name: transfer, arguments: {payee: Ann, sum: 40}}]
      - text: It is sent.
  - when: Use the tool
    turns:
      - {thinking: A tool knows this., toolCalls: [{name: double, arguments: {number: 21}}]}
      - faults: [server_error]
        text: "It is **42**.\n\n| Number | Doubled |\n|---|---|\n| 21 | 42 |"
  - when: Reply with markup
    turns:
      - thinking: <img src="/canary" onerror="window.ran = true">
        text: |
          <script>window.ran = true</script><img src="/canary" onerror="window.ran = true">

          [a link](javascript:window.ran=true) ![a picture](/canary) **bold**
  - when: Be busy
    turns:
      - {text: At last., faults: [rate_limit]}
  - when: Refund both
    turns:
      - toolCalls: [{name: refund, arguments: {number: 40}}, {name: refund, arguments: {number: 120}}]
      - text: Both are settled.
