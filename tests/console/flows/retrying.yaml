id: retrying
name: Waiting to retry
activities:
  - {id: start, type: START}
  - id: bank
    name: Call the bank
    type: TASK
    config: {skill: refuse, input: {reason: The bank is closed}}
    retry: {attempts: 2, backoff: 4m}
  - {id: ask, name: Ask the model, type: LLM_AGENT, config: {prompt: Be busy}, retry: {backoff: 4m}}
  - {id: end, type: END}
routes: [{from: start, to: bank}, {from: start, to: ask}, {from: bank, to: end}, {from: ask, to: end}]
