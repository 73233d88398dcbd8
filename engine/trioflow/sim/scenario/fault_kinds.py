"""The faults to which a scenario can give rates, by the point at which each strikes."""

POINTS: dict[str, dict[str, float]] = {
    "commit": {
        "crash_before_commit": 0.15,
        "crash_after_commit": 0.15,
        "crash_and_lose_skills": 0.05,
        "commit_fails": 0.15,
        "commit_unknown": 0.2,
        "commit_slow": 0.4,
        "pause": 0.15,
        "terminate": 0.03,
        "clock_jumps": 0.1,
    },
    "read": {"read_fails": 0.4, "read_slow": 0.4},
    "skill": {
        "skill_fails": 1,
        "skill_refuses": 0.4,
        "skill_breaks": 0.5,
        "skill_hangs": 0.4,
        "skill_late": 0.6,
        "skill_reply_lost": 0.5,
        "crash_after_skill": 0.4,
        "skill_raises_oddly": 0.4,
        "skill_kills_process": 0.2,
    },
    "request": {
        "request_fails": 1,
        "request_refused": 0.4,
        "request_breaks": 0.5,
        "request_hangs": 0.4,
        "request_late": 0.6,
        "request_reply_lost": 0.5,
        "crash_after_request": 0.4,
    },
    "model": {
        "model_fails": 1.5,
        "model_hangs": 0.3,
        "model_late": 0.5,
        "model_loops": 0.3,
        "model_rambles": 0.5,
        "crash_after_model": 0.3,
    },
    "task": {"going_back": 6, "unusual_operation": 4, "slow_person": 1, "recall": 1.5},
    "start": {"duplicate_start": 1},
    "operation": {"duplicate_operation": 1, "late_operation": 0.7, "racing_operation": 1},
    "signal": {"duplicate_signal": 1, "late_signal": 1, "racing_signal": 1},
    "stream": {"slow_reader": 0.3, "reader_reconnects": 0.3},
    "before_wait": {"early_signal": 1.5},
    "wait": {"signal_lost": 1},
}
"""The kinds that can strike at each point, with how likely each is beside the others."""
POINT_OF = {kind: point for point, kinds in POINTS.items() for kind in kinds}
OTHERS = "others"
"""In a scenario's `faults`, the rate of every kind that is not listed."""
