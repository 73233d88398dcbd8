id: versions
activities:
  - {id: start, type: START}
  - {id: first, type: TASK, config: {skill: publish, input: {text: The first draft}}}
  - {id: second, type: TASK, config: {skill: publish, input: {text: The second draft}}}
  - {id: end, type: END}
routes: [{from: start, to: first}, {from: first, to: second}, {from: second, to: end}]
