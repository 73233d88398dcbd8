"""What must hold under any faults, with one checker in each file.

The checkers are in `durability`, `lifecycle` and `routing`. `passes`, `payments` and `run_records` are
models that several of them consult.
"""

from trioflow.sim.invariants.durability.finished_stays_finished import FinishedStaysFinished
from trioflow.sim.invariants.durability.follows_the_clock import FollowsTheClock
from trioflow.sim.invariants.durability.no_crash_loop import NoCrashLoop
from trioflow.sim.invariants.durability.no_double_effect import NoDoubleEffect
from trioflow.sim.invariants.durability.no_password_shown import NoPasswordShown
from trioflow.sim.invariants.durability.nothing_lost import NothingLost
from trioflow.sim.invariants.durability.readers_get_the_log import ReadersGetTheLog
from trioflow.sim.invariants.durability.replay_equals_live import ReplayEqualsLive
from trioflow.sim.invariants.expectations import Expectations
from trioflow.sim.invariants.lifecycle.never_stuck import NeverStuck
from trioflow.sim.invariants.lifecycle.nothing_outlives import NothingOutlives
from trioflow.sim.invariants.lifecycle.one_final_event import OneFinalEvent
from trioflow.sim.invariants.lifecycle.pause_holds import PauseHolds
from trioflow.sim.invariants.lifecycle.turns_in_order import TurnsInOrder
from trioflow.sim.invariants.routing.conflicts_are_asked import ConflictsAreAsked
from trioflow.sim.invariants.routing.join_starts_once import JoinStartsOnce
from trioflow.sim.invariants.routing.retry_starts_afresh import RetryStartsAfresh
from trioflow.sim.invariants.routing.signals_come_again import SignalsComeAgain
from trioflow.sim.invariants.routing.true_escalations import TrueEscalations

INVARIANTS = (
    NoPasswordShown,
    NothingLost,
    ReplayEqualsLive,
    ReadersGetTheLog,
    FinishedStaysFinished,
    NoDoubleEffect,
    JoinStartsOnce,
    TrueEscalations,
    ConflictsAreAsked,
    SignalsComeAgain,
    RetryStartsAfresh,
    NeverStuck,
    NoCrashLoop,
    FollowsTheClock,
    PauseHolds,
    OneFinalEvent,
    NothingOutlives,
    TurnsInOrder,
    Expectations,
)
