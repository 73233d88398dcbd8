"""Where people come in: their tasks, the operations that answer them, and who may see and do what.

When a limit or a doubt stops a branch, one of the `guards` trips. That opens an escalation, which is a task
like any other, and `escalations` carries out its answer.
"""
