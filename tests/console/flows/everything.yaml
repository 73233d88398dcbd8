id: everything
name: Every kind of event
variables:
  gate: {type: string, required: true}
  answer: {type: string, internal: true}
eventDisplayConfigs:
  completed: {icon: validate}
activities:
  - {id: start, type: START}
  - id: studio
    name: Studio
    type: SCENE_GROUP
    config:
      scene: viewfirst
      sceneEvents: [generate, check_fail]
      activities:
        - {id: enter, type: START}
        - id: build
          name: Build the view
          type: TASK
          estimate: 10s
          domain: design
          displayAnnotation: first draft
          config: {skill: build, input: {gate: "{{ gate }}"}}
        - {id: leave, type: END}
      routes: [{from: enter, to: build}, {from: build, to: leave}]
  - id: ask
    name: Ask the model
    type: LLM_AGENT
    config: {prompt: Use the tool, tools: [{skill: double}]}
    retry: {backoff: 10ms}
    set: [{variable: answer, value: "{{ output.text }}"}]
    eventDisplayConfigs:
      completed: {icon: query, template: plain_text, detailKey: historyVfsPath}
  - {id: wait, name: Wait for the go-ahead, type: AGENT_EVENT, config: {event: go}}
  - {id: call, name: Have it approved, type: SUBPROCESS, config: {flow: approval}}
  - id: break
    name: Call the bank
    type: TASK
    config: {skill: refuse, input: {reason: The bank is closed}}
    retry: {attempts: 2, backoff: 10ms}
  - {id: end, type: END}
routes:
  - {from: start, to: studio}
  - {from: studio, to: ask}
  - {from: ask, to: wait}
  - {from: wait, to: call}
  - {from: call, to: break}
  - {from: break, to: end}
