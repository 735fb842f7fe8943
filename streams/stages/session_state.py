"""What the session stage stores for each session."""

from msgspec import Struct, field

from tripcoil.detectors.session import SessionState
from tripcoil.detectors.session.completion import IncompleteCalls
from tripcoil.detectors.session.reorder import ReorderBuffer
from tripcoil.detectors.session.routing import Traces
from tripcoil.streams.events import LifecycleTracker
from tripcoil.streams.history import Spend
from tripcoil.streams.savings import Savings


class SessionStageState(Struct, array_like=True, gc=False):
    session: SessionState
    spend: dict[str, Spend] = {}
    lifecycle: LifecycleTracker = field(default_factory=LifecycleTracker)
    shared_at: float = 0.0  # when another owner last used its id; were it to expire, that one would start afresh here
    traces: Traces = field(default_factory=Traces)
    buffer: ReorderBuffer = field(default_factory=ReorderBuffer)
    gap_ended: float = 0.0  # of downtime that the session is told of once the steps from before it are judged
    savings: Savings = field(default_factory=Savings)
    saved_in: str = ""  # the key in `spend` of the row that the latest halt's savings go to
    incomplete: IncompleteCalls = field(default_factory=IncompleteCalls)
