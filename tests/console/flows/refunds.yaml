id: refunds
name: Two refunds
activities:
  - {id: start, type: START}
  - id: agent
    name: The agent
    type: LLM_AGENT
    config: {prompt: Refund both, tools: [{skill: refund, confirm: true, input: {account: DE-42}}]}
  - {id: end, type: END}
routes: [{from: start, to: agent}, {from: agent, to: end}]
