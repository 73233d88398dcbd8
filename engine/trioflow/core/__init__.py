"""The engine's rules, with no I/O: `decide` turns a command into facts, and facts alone change state.

decide       the entry point, which takes the `commands`
flow         routes, joins, jumps and going back
kinds        what each kind of activity does
people       tasks, operations, guards and who may see what
work         jobs, retries, effects, signals and cancelling
chats        a turn's transcript, and what it takes over from earlier turns
versions     moving a live family to another version of its flow, and forking one
queries      views, history and plans, which change nothing
run_context  one run, with what its expressions can read
decision     one family in memory, with the facts and events to commit
indexes      what a decision works out from the state to save time
state        the data, the facts that change it, and the log
"""
