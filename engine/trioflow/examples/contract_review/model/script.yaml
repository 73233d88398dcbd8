# What the simulated model says in this example, whichever file is uploaded.
replies:
  - when: List the clauses of the attached contract
    turns:
      - thinking: "[simulated] These clauses come from a script, and describe the sample contract."
        json:
          amount: 48000
          clauses:
            - {title: Goods, summary: The seller supplies 40 standing desks.}
            - {title: Payment, summary: "48,000 yuan, due 30 days after delivery."}
            - {title: Delay, summary: "0.1% of the price for each day late, up to 5%."}
  - when: You review contract clauses for the legal department
    turns:
      - json: {action: approve}
