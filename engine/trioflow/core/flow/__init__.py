"""Routing by slots.

Each activity has one slot in each scope, and a slot holds at most one run. So an activity cannot start twice
in one pass: to start again, its run must first be undone. A run stands for as long as its basis does, which
is the runs whose routes it started on.

`slots` and `joins` only read the state. `start` fills slots and `undo` empties them, and every move that a
person or a route can make is built from those two.
"""
