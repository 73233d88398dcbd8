id: joins
description: Nested forks, and a join of every kind.
variables:
  owner: {type: string, default: nobody}
  total: {type: number, default: 0}
activities:
  - {id: start, type: START}
  - {id: a, type: TASK, config: {skill: work}, split: ALL, retry: {attempts: 2}}
  - {id: a1, type: TASK, config: {skill: work}, set: [{variable: owner, value: a1}]}
  - {id: a2, type: TASK, config: {skill: send}, set: [{variable: total, op: add, value: 1}]}
  - {id: arriving, type: TASK, subMode: PASS}
  - {id: b, type: TASK, config: {skill: work}, set: [{variable: owner, value: "{{ 'b' if output.n > 5 else 'a1' }}"}]}
  - {id: all, type: TASK, config: {skill: work}, join: ALL}
  - {id: x, type: TASK, config: {skill: work}}
  - {id: y, type: AGENT_EVENT, subMode: TIMER, config: {duration: 1s}}
  - {id: z, type: TASK, config: {skill: work}}
  - {id: two, type: TASK, subMode: PASS, join: 2}
  - {id: p, type: TASK, config: {skill: work}}
  - {id: q, type: TASK, config: {skill: work}}
  - {id: each, type: TASK, config: {skill: work}, join: EACH}
  - {id: end, type: END}
routes:
  - {from: start, to: a}
  - {from: start, to: b}
  - {from: a, to: a1, when: output.n > 1}
  - {from: a, to: a2, when: output.m < 10}
  - {from: a1, to: arriving}
  - {from: a2, to: arriving}
  - {from: a2, to: end, onError: true}
  - {from: arriving, to: all}
  - {from: b, to: all}
  - {from: b, to: end, onError: true}
  - {from: all, to: x}
  - {from: all, to: y}
  - {from: all, to: z}
  - {from: x, to: two}
  - {from: x, to: end, onError: true}
  - {from: y, to: two}
  - {from: z, to: two}
  - {from: two, to: p}
  - {from: two, to: q}
  - {from: p, to: each}
  - {from: q, to: each}
  - {from: each, to: end}
