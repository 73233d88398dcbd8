id: family
description: Children of every kind, an agent with tools, a group, and signals.
variables:
  parts: {type: array, items: number, required: true}
guards: {maxSteps: 22}
activities:
  - {id: start, type: START}
  - {id: each, type: SUBPROCESS, subMode: EACH, retry: {attempts: 2}, config: {flow: part, items: "{{ parts }}", concurrency: 2, input: {size: "{{ item }}"}}}
  - {id: loop, type: SUBPROCESS, subMode: LOOP, timeout: 2d, config: {flow: part, until: last.n > 3, maxIterations: 2, input: {size: 1}}}
  - id: agent
    type: LLM_AGENT
    config:
      prompt: Settle it.
      maxRounds: 3
      maxTokens: 150
      tools: [{skill: work}, {skill: send, confirm: true}, {flow: part}]
  - id: group
    type: SCENE_GROUP
    timeout: 1d
    retry: {attempts: 2}
    config:
      scene: crud
      humanStrategy: CRITICAL_PAUSE
      activities:
        - {id: enter, type: START}
        - {id: read, type: TASK, config: {skill: work}}
        - {id: check, type: HUMAN, config: {prompt: Right?, operations: [RETURN, WITHDRAW, DELEGATE_H2H]}}
        - {id: write, type: TASK, config: {skill: send}}
        - {id: both, type: TASK, subMode: PASS}
        - {id: leave, type: END}
      routes:
        - {from: enter, to: read}
        - {from: enter, to: write}
        - {from: read, to: check}
        - {from: check, to: both}
        - {from: write, to: both}
        - {from: both, to: leave}
  - {id: wait, type: AGENT_EVENT, subMode: WAIT, config: {event: paid, filter: payload.amount >= 10}}
  - {id: sign, type: HUMAN, config: {prompt: Sign?, operations: [RETURN, WITHDRAW]}}
  - {id: listen, type: AGENT_EVENT, subMode: LISTEN, config: {event: note}}
  - {id: file, type: SUBPROCESS, config: {flow: part, input: {size: "{{ outputs.listen.size }}"}}}
  - {id: thank, type: TASK, config: {skill: work}}
  - {id: filed, type: TASK, subMode: PASS}
  - {id: end, type: END}
routes:
  - {from: start, to: each}
  - {from: each, to: loop}
  - {from: start, to: agent}
  - {from: agent, to: group}
  - {from: group, to: wait}
  - {from: loop, to: sign}
  - {from: wait, to: sign}
  - {from: sign, to: end}
  - {from: start, to: listen}
  - {from: listen, to: file}
  - {from: listen, to: thank}
  - {from: file, to: filed}
  - {from: thank, to: filed}
  - {from: filed, to: end}
