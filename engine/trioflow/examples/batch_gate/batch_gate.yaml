id: batch_gate
name: Batch gate
description: Invoices are checked and paid eight at a time, and a person has 24 hours for each doubtful one.
variables:
  invoices:
    type: array
    items: object
    label: Invoices
    default:
      - {number: INV-1, amount: 120, text: Office chairs}
      - {number: INV-2, amount: 4800, text: Consulting}
      - {number: INV-3, amount: 65, text: Printer paper}
activities:
  - {id: start, type: START}
  - id: check_all
    name: Check each invoice
    type: SUBPROCESS
    subMode: EACH
    config:
      flow: invoice_gate
      items: "{{ invoices }}"
      concurrency: 8
      input: {invoice: "{{ item }}"}
  - id: done
    type: END
    config:
      output:
        paid: "{{ outputs.check_all | select('eq', 'paid') | list | length }}"
        rejected: "{{ outputs.check_all | select('eq', 'rejected') | list | length }}"
        expired: "{{ outputs.check_all | select('eq', 'expired') | list | length }}"
routes:
  - {from: start, to: check_all}
  - {from: check_all, to: done}
