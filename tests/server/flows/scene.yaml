id: scene
activities:
  - {id: start, type: START}
  - id: group
    type: SCENE_GROUP
    config:
      scene: db
      activities:
        - {id: enter, type: START}
        - {id: check, type: HUMAN, config: {prompt: "Are these the tables?"}}
        - {id: leave, type: END}
      routes:
        - {from: enter, to: check}
        - {from: check, to: leave}
  - {id: end, type: END, config: {output: checked}}
routes:
  - {from: start, to: group}
  - {from: group, to: end}
