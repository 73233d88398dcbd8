replies:
  - when: Use the tool
    turns:
      - {thinking: A tool knows this., toolCalls: [{name: double, arguments: {number: 21}}]}
      - text: "It is **42**.\n\n| Number | Doubled |\n|---|---|\n| 21 | 42 |"
  - when: Reply with markup
    turns:
      - thinking: <img src="/canary" onerror="window.ran = true">
        text: |
          <script>window.ran = true</script><img src="/canary" onerror="window.ran = true">

          [a link](javascript:window.ran=true) ![a picture](/canary) **bold**
