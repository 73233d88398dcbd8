# How the world behaves under `trioflow chaos` and `trioflow simulate`. What is left out is invented.
inputs:
  amount: {between: [5, 200]}
skills:
  pay: {run: true, latency: {between: [200ms, 2s]}}
activities:
  review:
    latency: {exponential: 10m}
    actions: {approve: 4, reject: 1}
people: {latency: 5m}

# Checked by chaos when each instance has ended.
expect:
  # A person who corrects the amount makes it another payment, with another key.
  - effects.payment | length <= 1 or "INTERVENE_EXCEPTION" in operations
  - result != "paid" or escalations or effects.payment | length == 1

# For simulate.
arrivals: {rate: 20, per: 1h, count: 2000}
pools: {"role:support": 3}
