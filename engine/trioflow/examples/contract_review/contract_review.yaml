id: contract_review
name: Contract review
description: An agent reads a contract, legal and finance review it in parallel, and a director has it signed.
variables:
  contract: {type: file, label: Contract, required: true, maxFiles: 1}
  signingPassword: {type: password, label: Signing password, required: true}
  amount: {type: number, internal: true}
activities:
  - {id: start, type: START}
  - id: extract
    name: Extract the clauses
    type: LLM_AGENT
    config:
      system: You prepare contracts for review. Report only what the contract says.
      prompt: List the clauses of the attached contract, and give its total amount.
      files: "{{ contract }}"
      outputSchema:
        type: object
        required: [amount, clauses]
        properties:
          amount: {type: number}
          clauses:
            type: array
            items:
              type: object
              required: [title, summary]
              properties: {title: {type: string}, summary: {type: string}}
    set: [{variable: amount, value: "{{ output.data.amount }}"}]
  - id: legal
    name: Legal review
    type: HUMAN
    subMode: CHOICE
    config:
      prompt: |
        Are these clauses acceptable?
        {% for clause in outputs.extract.data.clauses %}
        - {{ clause.title }}: {{ clause.summary }}
        {%- endfor %}
      actions: [approve, reject]
      assignees: ["role:legal"]
      operations: [DELEGATE_H2H, DELEGATE_H2A]
      delegateAgent: {system: You review contract clauses for the legal department.}
  - id: finance
    name: Finance review
    type: HUMAN
    subMode: FORM
    config:
      prompt: The agent read a total of {{ outputs.extract.data.amount }}. Enter the amount to commit to.
      fields:
        amount: {type: number, label: Amount, required: true}
      actions: [approve, reject]
      assignees: ["role:finance"]
      operations: [WITHDRAW]
    set: [{variable: amount, value: "{{ output.data.amount }}"}]
  - id: director
    name: Director's decision
    type: HUMAN
    subMode: CHOICE
    join: ALL
    config:
      prompt: Legal and finance have approved. Sign for {{ amount }}?
      actions: [sign, reject]
      assignees: ["role:director"]
      operations: [RETURN]
  - id: sign
    name: Sign the contract
    type: TASK
    config:
      skill: sign_contract
      input: {contract: "{{ contract[0] }}", amount: "{{ amount }}", password: "{{ signingPassword }}"}
    retry: {attempts: 3}
  - {id: signed, type: END, config: {output: "{{ outputs.sign }}"}}
  - {id: rejected, type: END, subMode: FAIL, config: {message: The contract was rejected.}}
routes:
  - {from: start, to: extract}
  - {from: extract, to: legal}
  - {from: extract, to: finance}
  - {from: legal, to: director, when: output.action == "approve"}
  - {from: legal, to: rejected, otherwise: true}
  - {from: finance, to: director, when: output.action == "approve"}
  - {from: finance, to: rejected, otherwise: true}
  - {from: director, to: sign, when: output.action == "sign"}
  - {from: director, to: rejected, otherwise: true}
  - {from: sign, to: signed}
properties:
  # If finance withdraws, the director is not asked, and an admin decides what becomes of the contract.
  - {mayEscalate: director, reason: join_unreachable}
  - {atMostOnce: sign}
