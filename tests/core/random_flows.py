"""Flows made of nested blocks. How often each activity must run follows from the nesting alone."""

from collections import Counter
from itertools import count, pairwise

from hypothesis import strategies as st

from tests.support import PASS, child, event, flow, group, human, sets, special, work

UNBOUNDED = {"maxBackward": 10_000, "maxGlobalBackward": 10_000}


def blocks(leaves):
    def nest(inner):
        several = st.lists(inner, min_size=2, max_size=3)
        return st.one_of(
            st.tuples(st.just("sequence"), several),
            st.tuples(st.just("fork"), several, st.sampled_from([None, "ALL", "ARRIVING"])),
            st.tuples(
                st.just("choice"), several, st.lists(st.booleans(), min_size=3, max_size=3), st.booleans()
            ),
            st.tuples(st.just("loop"), inner, st.integers(1, 3)),
            st.tuples(st.just("group"), inner),
        )

    return st.recursive(leaves, nest, max_leaves=10)


WORK = st.tuples(st.just("work"), st.integers(0, 3))
ANYTHING = st.one_of(
    WORK,
    st.sampled_from(["human", "reject", "jump", "failing", "wait", "listen", "race", "call", "conflict"]).map(
        lambda kind: (kind,)
    ),
)


class Builder:
    def __init__(self):
        self.activities, self.routes, self.variables = {}, [], {"shared": {}}
        self.expected = Counter()
        self._numbers = count()

    def flows(self, block, guards=UNBOUNDED):
        routes = self._level(block, 1)
        question = flow("start > ask > end", {"ask": human()}, id="child")
        return [flow(routes, self.activities, variables=self.variables, guards=guards), question]

    def _level(self, block, times):
        outer, self.routes = self.routes, []
        start, end = self._add("start", {}), self._add("end", {})
        first, last = self._build(block, times)
        inner, self.routes = [*self.routes, f"{start} > {first}", f"{last} > {end}"], outer
        return "\n".join(inner)

    def _add(self, prefix, activity):
        name = f"{prefix}{next(self._numbers)}"
        self.activities[name] = activity
        return name

    def _counted(self, activity, times):
        name = self._add("a", activity)
        self.expected[name] += times
        return name

    def _build(self, block, times):
        """The block's first and last activity."""
        return getattr(self, f"_{block[0]}")(times, *block[1:])

    def _work(self, times, seconds):
        return (self._counted(work(seconds=seconds), times),) * 2

    def _sequence(self, times, parts):
        ends = [self._build(part, times) for part in parts]
        self.routes += [f"{before[1]} > {after[0]}" for before, after in pairwise(ends)]
        return ends[0][0], ends[-1][1]

    def _fork(self, times, parts, join):
        fork, joined = self._add("fork", PASS), self._counted(work() | {"join": join}, times)
        for first, last in (self._build(part, times) for part in parts):
            self.routes += [f"{fork} > {first}", f"{last} > {joined}"]
        return fork, joined

    def _choice(self, times, parts, holds, takes_all):
        choice = self._add("choice", PASS | {"split": "ALL" if takes_all else "FIRST"})
        merge = self._counted(work(), times)
        holding = [index for index in range(len(parts) - 1) if holds[index]]
        taken = (holding if takes_all else holding[:1]) or [len(parts) - 1]
        for index, part in enumerate(parts):
            first, last = self._build(part, times if index in taken else 0)
            condition = "else" if index == len(parts) - 1 else f"if {str(holds[index]).lower()}"
            self.routes += [f"{choice} > {first} {condition}", f"{last} > {merge}"]
        return choice, merge

    def _loop(self, times, body, rounds):
        counter = f"n{next(self._numbers)}"
        self.variables[counter] = {"default": 0}
        first, last = self._build(body, times * rounds)
        tail, after = self._add("tail", PASS | sets(counter, 1, "add")), self._add("after", PASS)
        self.routes += [
            f"{last} > {tail}",
            f"{tail} < {first} if {counter} % {rounds}",
            f"{tail} > {after} else",
        ]
        return first, after

    def _group(self, times, body):
        return (self._add("group", group(self._level(body, times), self.activities)),) * 2

    def _human(self, times):
        return (self._add("human", human()),) * 2

    def _reject(self, times):
        asked, after, end = (
            self._add("human", human("yes", "no")),
            self._add("after", PASS),
            self._add("end", {}),
        )
        self.routes += [f"{asked} > {after} if output.action == 'yes'", f"{asked} > {end} else"]
        return asked, after

    def _jump(self, times):
        fork, join, target = (self._add(name, PASS) for name in ("fork", "join", "target"))
        jumper, other = self._add("human", special(join, target)), self._add("human", human())
        self.routes.append(f"{fork} > {jumper}, {other} > {join} > {target}")
        return fork, target

    def _race(self, times):
        return self._fork(times, [("human",), ("work", 2), ("human",)], 2)

    def _failing(self, times):
        return (self._add("failing", work(fails=1, seconds=1, idempotent=False)),) * 2

    def _wait(self, times):
        return (self._add("wait", event("WAIT", event="ping")),) * 2

    def _listen(self, times):
        fork, listen = self._add("fork", PASS), self._add("listen", event("LISTEN", event="ping"))
        first, last = self._fork(times, [("human",), ("work", 1)], None)
        self.routes += [f"{fork} > {listen} > {first}", f"{last} > {self._add('end', {})}"]
        return fork, fork

    def _call(self, times):
        return (self._add("call", child("EACH", items=[1, 2])),) * 2

    def _conflict(self, times):
        return (self._add("writer", work() | sets("shared", "{{ output }}")),) * 2
