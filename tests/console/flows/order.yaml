id: order
name: Ship an order
variables:
  number: {type: string, label: Order number, required: true}
  country: {type: string, label: Country, required: true}
labels:
  order: "{{ number }}"
  country: "{{ country | upper }}"
activities:
  - {id: start, type: START}
  - {id: route, name: Choose a carrier, type: TASK, subMode: PASS}
  - {id: pack, name: Pack it, type: HUMAN, timeout: 2d, config: {prompt: "Is it packed?"}}
  - {id: end, type: END}
routes:
  - {from: start, to: route}
  - {from: route, to: pack, when: country == "de"}
  - {from: pack, to: end}
