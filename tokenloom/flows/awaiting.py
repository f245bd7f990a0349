"""A flow's wait for its run, which may have begun before the flow did."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tokenloom.flows.launch import Launched, head_start
from tokenloom.storage.store import Record, Store
from tokenloom.tasks.recording import current_recorder
from tokenloom.tasks.reporting import await_with_progress
from tokenloom.tasks.run import Recorder


def await_run(launch: Callable[[Recorder | None], Launched], report: Callable[[Record, Store], object]) -> Record:
    """Adopt the run that has a head start, or launch one. Inside a flow run, `report` shows its result in the UI."""
    recorder, early = current_recorder(), head_start.get()
    with _adopted(early) if early else launch(recorder) as started:
        if not recorder:
            return started.result.result()
        if early:
            early.run.attach(recorder)
        result = await_with_progress(started.result, started.run.progress)
        report(result, started.run.store)
        return result


@contextmanager
def _adopted(early: Launched) -> Iterator[Launched]:
    """An interruption stops the run at once. An error of Prefect's does not: whoever began the run sees it out."""
    try:
        yield early
    except BaseException as error:
        if not isinstance(error, Exception):
            early.run.close(hurry=True)
        raise
