"""What the reference model knows of a flow: its activities, and what leads where."""

from functools import cache


class Layout:
    def __init__(self, definition):
        self.guards = definition.guards
        self.activities, self.group_of, self.routes = {}, {}, []
        self._read(definition, None)
        forward = [route for route in self.routes if not route.backward]
        self.backward = [route for route in self.routes if route.backward]
        self.inputs = {name: {r.source for r in forward if r.target == name} for name in self.activities}
        self.outputs = {name: {r.target for r in forward if r.source == name} for name in self.activities}
        self.after = cache(self._after)
        self.order = sorted(self.activities, key=lambda name: -len(self.after(name)))
        """Each activity comes before those that it leads to."""

    def _read(self, level, group):
        self.routes += level.routes
        for activity in level.activities:
            self.activities[activity.id], self.group_of[activity.id] = activity, group
            self._read(activity.config, activity.id)

    def _after(self, name):
        return frozenset(self.outputs[name]).union(*map(self.after, self.outputs[name]))

    def onward(self, name):
        return self.after(name) | {name}

    def before(self, name):
        return {each for each in self.activities if name in self.after(each)}

    def between(self, source, target):
        return {name for name in self.after(source) if target in self.after(name)}

    def leads_only_to(self, name, join):
        ways = self.outputs[name]
        return bool(ways) and all(each == join or self.leads_only_to(each, join) for each in ways)

    def kind(self, name):
        activity = self.activities[name]
        return activity.sub_mode if activity.sub_mode in ("PASS", "LISTEN") else activity.type

    def join(self, name):
        return "EACH" if self.kind(name) == "END" else self.activities[name].join

    def is_join(self, name):
        return len(self.inputs[name]) > 1

    def start_of(self, group):
        return next(n for n in self.activities if self.kind(n) == "START" and self.group_of[n] == group)

    def taken(self, name, action):
        """The only condition that the model reads is `output.action == '…'`."""
        routes = [route for route in self.routes if route.source == name and not route.on_error]
        held = [route for route in routes if route.when == f"output.action == '{action}'"]
        if self.activities[name].split != "ALL":
            held = held[:1]
        return [r for r in routes if r in held or (not r.when and not (r.otherwise and held))]
