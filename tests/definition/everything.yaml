# A flow that uses every field of a definition, for test_alignment.py.
id: everything
name: Everything
description: Every kind of activity, once.
variables:
  round: {type: number, label: Round, default: 0, required: true}
  tags: {type: array, items: string, default: [a], internal: true}
  winner: {type: string, merge: LAST, scope: chat}
  message: {type: string, default: Hello}
  scan: {type: file, maxFiles: 1, default: ["https://files.test/scan.png"]}
chat: {ifBusy: REJECT, history: 5, historyTokens: 500}
guards: {maxBackward: 2, maxGlobalBackward: 5, maxSteps: 500, maxSignalChain: 5, onTrip: ESCALATE, assignees: [kim]}
schedule: {cron: 0 0 * * *, timezone: Europe/Berlin, variables: {round: 0}, overlap: ALLOW}
eventDisplayConfigs:
  flow_step: {icon: save, template: plain_text, status: running, detailKey: error}
activities:
  - {id: start, type: START}
  - id: skill
    name: A slow skill that fails once
    type: TASK
    config: {skill: flaky, input: {seconds: 6}, idempotent: true}
    retry: {attempts: 2, backoff: 2s, maxBackoff: 1m}
    timeout: 1m
    estimate: 6s
    domain: billing
    displayAnnotation: Slow
    eventDisplayConfigs: {completed: {icon: done}}
    set: [{variable: winner, value: skill}]
  - id: request
    type: TASK
    subMode: HTTP
    config:
      {method: POST, url: "https://api.test/{{ round }}", headers: {a: b}, query: {c: d}, json: [1], idempotent: true}
    set: [{variable: winner, value: request}, {output: request.note, value: 1}]
  - id: count
    type: TASK
    subMode: PASS
    join: ALL
    split: ALL
    maxBackward: 1
    set: [{variable: round, op: add, value: 1}]
  - id: intent
    type: LLM_AGENT
    subMode: INTENT
    config: {model: default, system: Sort., prompt: Hello, intents: {greeting: A greeting.}}
  - id: chat
    type: LLM_AGENT
    config:
      model: default
      system: Help.
      prompt: Use the tools.
      files: "{{ scan }}"
      tools:
        - {skill: answer, confirm: true, idempotent: false}
        - {flow: child}
        - {mcp: shop, tool: look}
      outputSchema: {type: object}
      maxRounds: 3
      transcript: true
      maxTokens: 100000
      assignees: [kim]
  - id: confirm
    type: HUMAN
    config: &task
      prompt: Go on?
      assignees: [kim]
      operations: [SPECIAL_SEND, DELEGATE_H2A, DELEGATE_H2T]
      specialTargets: [stop]
      delegateAgent: {model: default, system: Decide.}
      delegateSkill: answer
  - {id: choice, type: HUMAN, subMode: CHOICE, config: {<<: *task, actions: [confirm]}}
  - {id: form, type: HUMAN, subMode: FORM, config: {<<: *task, actions: [confirm], fields: {note: {}}}}
  - id: group
    type: SCENE_GROUP
    config:
      scene: crud
      sceneEvents: [saved]
      humanStrategy: AUTO_HANDLE
      activities:
        - {id: in, type: START}
        - {id: save, type: TASK, config: {skill: save}}
        - {id: auto_confirm, type: HUMAN, config: {default: {action: confirm}}}
        - {id: auto_choice, type: HUMAN, subMode: CHOICE, config: {actions: [a, b], default: {action: b}}}
        - {id: auto_form, type: HUMAN, subMode: FORM, config: {fields: {n: {}}, default: {data: {n: 7}}}}
        - {id: out, type: END, config: {output: "{{ [outputs.auto_choice.action, outputs.auto_form.data.n] }}"}}
      routes:
        - {from: in, to: save}
        - {from: save, to: auto_confirm}
        - {from: auto_confirm, to: auto_choice}
        - {from: auto_choice, to: auto_form}
        - {from: auto_form, to: out}
  - {id: call, type: SUBPROCESS, config: {flow: child, input: {fails: true}}}
  - {id: each, type: SUBPROCESS, subMode: EACH, config: {flow: child, items: [1], input: {}, concurrency: 2}}
  - {id: loop, type: SUBPROCESS, subMode: LOOP, config: {flow: child, until: index > 0, maxIterations: 3}}
  - {id: timer, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1s}}
  - {id: tick, type: AGENT_EVENT, subMode: TIMER, config: {every: 50s, until: 2100-01-01}}
  - {id: emit, type: AGENT_EVENT, subMode: EMIT, config: {event: tick, payload: 1, to: ALL}}
  - {id: listen, type: AGENT_EVENT, subMode: LISTEN, config: &signal {event: go, filter: payload, senders: [kim], source: flaky, input: {seconds: 600}}}
  - {id: wait, type: AGENT_EVENT, config: *signal}
  - {id: heard, type: END}
  - {id: stop, type: END, subMode: STOP, config: {output: "{{ outputs.group }}"}}
routes:
  - {from: start, to: skill}
  - {from: start, to: request}
  - {from: start, to: listen}
  - {from: listen, to: heard}
  - {from: start, to: tick}
  - {from: tick, to: emit}
  - {from: emit, to: heard}
  - {from: skill, to: count}
  - {from: request, to: count}
  - {from: count, to: count, when: round == 1, backward: true, rework: false}
  - {from: count, to: intent, when: round > 1}
  - {from: intent, to: intent, when: round == 2, backward: true}
  - {from: intent, to: chat, otherwise: true}
  - {from: chat, to: confirm}
  - {from: confirm, to: choice}
  - {from: choice, to: form, when: output.action == "confirm"}
  - {from: form, to: group}
  - {from: group, to: call}
  - {from: call, to: each}
  - {from: call, to: each, onError: true}
  - {from: each, to: loop}
  - {from: loop, to: timer}
  - {from: timer, to: wait}
  - {from: wait, to: stop}
