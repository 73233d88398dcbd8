id: newsroom
description: An agent researches and drafts an article, a critic reviews up to three drafts, and an editor settles the rest.
variables:
  topic: {type: string, required: true}
  drafts: {type: number, default: 0, internal: true}
  advice: {type: string, default: "", internal: true}
activities:
  - {id: start, type: START}
  - id: write
    type: LLM_AGENT
    config:
      system: You are a reporter. Search the archive before you write.
      prompt: "Write about {{ topic }}. {{ advice }}"
      tools: [{skill: search_archive}]
    set: [{variable: drafts, op: add, value: 1}]
  - id: critic
    type: LLM_AGENT
    config:
      prompt: "Review this article: {{ outputs.write.text }}"
      outputSchema:
        type: object
        required: [verdict, score, problems]
        properties:
          verdict: {type: string, enum: [accept, revise]}
          score: {type: integer, minimum: 0, maximum: 10}
          problems: {type: array, items: {type: string}}
    set: [{variable: advice, value: "Mend this: {{ output.data.problems | join('; ') }}"}]
  - id: editor
    type: HUMAN
    subMode: CHOICE
    config: {prompt: "The critic gives {{ outputs.critic.data.score }} of 10. Publish anyway?", actions: [publish, spike]}
  - {id: publish, type: TASK, config: {skill: publish_article, input: {text: "{{ outputs.write.text }}"}}}
  - {id: published, type: END, config: {output: "{{ outputs.publish }}"}}
  - {id: spiked, type: END, config: {output: spiked}}
routes:
  - {from: start, to: write}
  - {from: write, to: critic}
  - {from: critic, to: publish, when: output.data.verdict == "accept" and output.data.score >= 7}
  - {from: critic, to: write, when: drafts < 3, backward: true, rework: true}
  - {from: critic, to: editor, otherwise: true}
  - {from: editor, to: publish, when: output.action == "publish"}
  - {from: editor, to: spiked, otherwise: true}
  - {from: publish, to: published}
