id: ask
variables:
  note: {type: string, default: ""}
  papers: {type: file}
  secret: {type: password}
activities:
  - {id: start, type: START}
  - {id: report, type: TASK, config: {skill: write_report}}
  - id: review
    type: HUMAN
    subMode: CHOICE
    config: {prompt: "Go on?", actions: [approve, reject], assignees: [bob]}
  - {id: end, type: END, config: {output: "{{ outputs.review.action }}"}}
routes:
  - {from: start, to: report}
  - {from: report, to: review}
  - {from: review, to: end}
