id: inputs
name: Every type of input
variables:
  title: {type: string, label: Title, required: true}
  order: {type: number, label: Order}
  urgent: {type: boolean, label: Urgent}
  address: {type: object, label: Address}
  tags: {type: array, items: string, label: Tags, default: [new]}
  extra: {type: any, label: Extra}
  files: {type: file, label: Files, maxFiles: 2}
  pin: {type: password, label: PIN}
  hidden: {type: string, internal: true}
activities:
  - {id: start, type: START}
  - {id: read, type: TASK, config: {skill: describe_inputs, input: {password: "{{ pin }}", upload: "{{ files[0] }}"}}}
  - {id: end, type: END, config: {output: ["{{ title }}", "{{ order }}", "{{ urgent }}", "{{ address }}", "{{ tags }}", "{{ extra }}", "{{ outputs.read }}"]}}
routes: [{from: start, to: read}, {from: read, to: end}]
