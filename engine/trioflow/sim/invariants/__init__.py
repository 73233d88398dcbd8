"""What must hold under any faults, with one checker in each file."""

from trioflow.sim.invariants.conflicts_are_asked import ConflictsAreAsked
from trioflow.sim.invariants.expectations import Expectations
from trioflow.sim.invariants.finished_stays_finished import FinishedStaysFinished
from trioflow.sim.invariants.follows_the_clock import FollowsTheClock
from trioflow.sim.invariants.join_starts_once import JoinStartsOnce
from trioflow.sim.invariants.never_stuck import NeverStuck
from trioflow.sim.invariants.no_crash_loop import NoCrashLoop
from trioflow.sim.invariants.no_double_effect import NoDoubleEffect
from trioflow.sim.invariants.no_password_shown import NoPasswordShown
from trioflow.sim.invariants.nothing_lost import NothingLost
from trioflow.sim.invariants.nothing_outlives import NothingOutlives
from trioflow.sim.invariants.one_final_event import OneFinalEvent
from trioflow.sim.invariants.pause_holds import PauseHolds
from trioflow.sim.invariants.readers_get_the_log import ReadersGetTheLog
from trioflow.sim.invariants.replay_equals_live import ReplayEqualsLive
from trioflow.sim.invariants.retry_starts_afresh import RetryStartsAfresh
from trioflow.sim.invariants.signals_come_again import SignalsComeAgain
from trioflow.sim.invariants.true_escalations import TrueEscalations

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
    Expectations,
)
