replies:
  - turns:
      - toolCalls: [{name: work, arguments: {}}]
      - text: worked
