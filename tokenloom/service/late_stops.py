"""A stop that comes once a build is publishing. The run first records its version, and ends as Completed."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import FrameType

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.states import Completed

_HOLD_SECONDS = 20  # Prefect's worker kills a run 30 seconds after it has asked it to stop


class StopHolder:
    """Holds back the first signal that comes once a build is publishing, for a while. A second acts at once.

    It takes the signals no sooner, because Prefect tells Cancel from a crash only while its own handler is in place.
    """

    def __init__(self) -> None:
        self.held: list[int] = []
        self._asked, self._holding = threading.Event(), threading.Event()
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
        self._overdue = threading.Timer(_HOLD_SECONDS, self._send_again)

    def hold(self) -> None:
        """For the graph's thread, before it publishes. It waits for `watch`, as only the main thread takes signals."""
        self._asked.set()
        self._holding.wait()

    def watch(self) -> None:
        """Take the signals once `hold` has asked for that. The flow's thread calls this again and again."""
        if not self._asked.is_set() or self._holding.is_set():
            return
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    signal.signal(number, self._handle)
        self._holding.set()

    def release(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._overdue.cancel()
        self._holding.set()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._overdue.ident is None:
            self.held.append(number)
            self._overdue.start()
        else:
            self.held.clear()
            self._overdue.cancel()
            self._handlers[number](number, frame)

    def _send_again(self) -> None:
        for number in list(self.held):
            os.kill(os.getpid(), number)


stop_holder: ContextVar[StopHolder | None] = ContextVar("stop_holder", default=None)
_owed: ContextVar[list[int] | None] = ContextVar("owed", default=None)


@contextmanager
def holding_late_stops() -> Iterator[StopHolder]:
    """Holds late stops for as long as a flow's function runs."""
    holder = StopHolder()
    token = stop_holder.set(holder)
    try:
        yield holder
    finally:
        stop_holder.reset(token)
        holder.release()
        if (owed := _owed.get()) is not None:  # a worker's run has no caller: its process ends anyway
            owed += holder.held


@contextmanager
def passing_on_late_stops() -> Iterator[None]:
    """Around a flow's call. A signal that was held reaches the caller once the run has its last state."""
    owed: list[int] = []
    token = _owed.set(owed)
    try:
        yield
    finally:
        _owed.reset(token)
        for number in owed:
            signal.raise_signal(number)


def overrule_cancel(run: FlowRun, message: str) -> None:
    """Prefect lets a run that is Cancelling end only as Cancelled, though this one has done all its work."""
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        state = client.read_flow_run(run.id).state
        if state and state.is_cancelling():
            client.set_flow_run_state(run.id, Completed(message=message), force=True)
            # Any server but `serve`'s lets the worker force Cancelled again. The name stays.
            client.update_flow_run(run.id, name=f"{run.name}: {message.partition(',')[0]}")
