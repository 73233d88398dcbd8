id: onboarding
description: IT and facilities prepare for a new employee side by side, and then the manager welcomes them.
variables:
  employee: {type: string, required: true}
  remote: {type: boolean, required: true}
  drives: {type: boolean, required: true}
  cost: {type: number, default: 0, internal: true}
  stage: {type: string, default: new, internal: true, merge: LAST}
activities:
  - {id: start, type: START}
  - id: it
    type: SCENE_GROUP
    config:
      activities:
        - {id: it_start, type: START}
        - {id: login, type: TASK, config: {skill: create_login, input: {employee: "{{ employee }}"}}}
        - id: laptop
          type: HUMAN
          subMode: FORM
          config:
            prompt: Set up a laptop for {{ outputs.login }}.
            fields: {price: {type: number, required: true}}
            assignees: ["role:it"]
          set:
            - {variable: cost, op: add, value: "{{ output.data.price }}"}
            - {variable: stage, value: laptop ready}
        - {id: it_end, type: END, config: {output: {login: "{{ outputs.login }}"}}}
      routes:
        - {from: it_start, to: login}
        - {from: login, to: laptop}
        - {from: laptop, to: it_end}
  - id: facilities
    type: SCENE_GROUP
    config:
      activities:
        - {id: needs, type: START, split: ALL}
        - id: desk
          type: TASK
          config: {skill: assign_desk, input: {employee: "{{ employee }}"}}
          set: [{variable: stage, value: desk ready}]
        - id: parking
          type: HUMAN
          config: {prompt: "Issue a parking permit to {{ employee }}.", assignees: ["role:facilities"]}
        - {id: badge, type: TASK, config: {skill: print_badge, input: {employee: "{{ employee }}"}}}
        - {id: facilities_end, type: END}
      routes:
        - {from: needs, to: desk, when: not remote}
        - {from: needs, to: parking, when: drives and not remote}
        - {from: needs, to: badge, otherwise: true}
        - {from: desk, to: badge}
        - {from: parking, to: badge}
        - {from: badge, to: facilities_end}
  - id: welcome
    type: HUMAN
    join: ALL
    config:
      prompt: "Welcome {{ outputs.it.login }}, who sits at {{ outputs.desk | default('home') }}. The kit cost {{ cost }}."
  - {id: end, type: END, config: {output: ready}}
routes:
  - {from: start, to: it}
  - {from: start, to: facilities}
  - {from: it, to: welcome}
  - {from: facilities, to: welcome}
  - {from: welcome, to: end}
properties:
  - {before: badge, holds: remote or not drives or outputs.parking is defined}
