# trioflow chaos batch_gate.yaml --scenario scenarios/chaos.yaml
instances: 1
inputs:
  invoices:
    listOf: {number: "INV-{{ index }}", amount: {between: [10, 1100]}, text: Supplies}
    count: 200
skills:
  check_invoice: {run: true}
  pay_invoice: {run: true}
activities:
  invoice_gate.review:
    latency: {median: 6h, p95: 2d}
    actions: {approve: 4, reject: 1}
expect:
  # A person who corrects an invoice makes it another payment, with another key.
  - >-
    "INTERVENE_EXCEPTION" in operations
    or effects.payment | map(attribute="number") | unique | list | length == effects.payment | length
  - status != "completed" or escalations or result.paid == effects.payment | length
  - status != "completed" or escalations or result.paid + result.rejected + result.expired == 200
