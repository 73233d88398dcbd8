"""One OpenTelemetry trace for each family, across waits, restarts and nodes.

A span that lasts for days cannot be kept in memory. So the family stores only its `Trace`, and each span's id
is derived from what it stands for. An instance's or an activity's span is made when its end is committed, by
whichever node commits it, and the spans within it have already named it as their parent.

    caller ─▶ instance ─▶ activity ─▶ attempt at a job ─▶ a skill's own spans
                              └─────▶ child instance ─▶ …

While tracing is off, only `interface`, `opening`, `propagation` and `settings` are imported. None of them
loads OpenTelemetry.
"""
