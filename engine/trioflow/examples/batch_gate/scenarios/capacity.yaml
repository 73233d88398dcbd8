# trioflow simulate batch_gate.yaml --scenario scenarios/capacity.yaml
arrivals: {rate: 3, per: 1h, count: 300}
inputs:
  invoices:
    listOf: {number: "INV-{{ index }}", amount: 100, text: Supplies}
    count: {between: [10, 30]}
skills:
  check_invoice:
    latency: {median: 4s, p95: 15s}
    output: {confidence: {oneOf: [0.95, 0.5], weights: [9, 1]}}
  pay_invoice: {latency: {between: [1s, 3s]}}
activities:
  invoice_gate.review:
    latency: {exponential: 25m}
    actions: {approve: 4, reject: 1}
pools:
  "role:finance": 3
sweep: {parameter: "pools.role:finance", values: [2, 3, 4, 5]}
