"""The runner under a flow run. Each step is a Prefect task, and Prefect owns its states, retries, timing and edges.

The store is the cache, so Prefect's own is off: it would report a hit after the output was deleted. A hit ends as
Cached. Tasks run on the flow's threads and hand their work to Tokenloom's workers, which need no route to Prefect.
"""

import contextvars
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import prefect
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.futures import PrefectFuture
from prefect.logging import get_run_logger
from prefect.states import Cancelled, Completed, Failed

from tokenloom import waiting
from tokenloom.errors import PassingError, StoppedError, TokenloomError
from tokenloom.steps.step import declared_steps
from tokenloom.storage.local import LocalFiles
from tokenloom.tasks.progress import Progress
from tokenloom.tasks.runner import Runner, T, Task
from tokenloom.tasks.workers import Settings

submitted = Counter[str]()  # task runs, by their flow run's id


class _Attempt:
    """A task's body, and how its last try ended. Prefect would walk through a job or a result, and copy it."""

    def __init__(self, work: Callable[[], Any], cached: Callable[[], bool]) -> None:
        self._work, self._cached = work, cached
        self.result: Any = None
        self.error: Exception | None = StoppedError("the run was stopped")

    def __call__(self) -> State[Any]:
        try:
            self.result, self.error = self._work(), None
        except Exception as error:
            self.error = error
            if isinstance(error, StoppedError):
                return Cancelled(message="The run was stopped.")
            if isinstance(error, TokenloomError):  # raised, it would be logged with a traceback
                return Failed(message=str(error), data=error)
            raise
        return Completed(name="Cached", message="Found in the store.") if self._cached() else Completed()


def _may_pass(task: object, run: object, state: State[Any]) -> bool:
    return isinstance(state.data, PassingError)


def _declare(name: str) -> "prefect.Task[..., Any]":
    @prefect.task(
        name=name,
        task_run_name="{title}",
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(waiting.WAITS),
        retry_delay_seconds=list(waiting.WAITS),
        retry_condition_fn=_may_pass,
    )
    def step(title: str, attempt: _Attempt) -> State[Any]:
        return attempt()

    step.task_key = f"tokenloom-{name}"  # they share a function, which is what Prefect would tell them apart by
    return step


TASKS = {name: _declare(name) for name in ["resolve", "cut", *declared_steps(), "publish", "verify", "gc"]}


def _submit(name: str, title: str, attempt: _Attempt, upstream: Sequence[PrefectFuture[Any]]) -> PrefectFuture[Any]:
    if (context := FlowRunContext.get()) and context.flow_run:
        submitted[str(context.flow_run.id)] += 1
    future: PrefectFuture[Any] = TASKS[name].submit(title, attempt, wait_for=list(upstream))
    future.wait()
    if attempt.error:
        raise attempt.error
    return future


def as_task(name: str, title: str, work: Callable[[], T]) -> T:
    """Work that needs no runner, as a task of the current flow run if there is one."""
    if not FlowRunContext.get():
        return work()
    _submit(name, title, attempt := _Attempt(work, lambda: False), [])
    result: T = attempt.result
    return result


class PrefectRunner(Runner):
    """Made inside a flow run, and then usable from any thread."""

    def __init__(
        self, settings: Settings, progress: Progress, before_publishing: Callable[[], None] | None = None
    ) -> None:
        self._before_publishing = before_publishing
        flow = FlowRunContext.get()
        assert flow and flow.flow_run
        self._context, self._logger = contextvars.copy_context(), get_run_logger()
        self._futures: dict[str, PrefectFuture[Any]] = {}
        super().__init__(settings, progress)
        self._record["flow_run"] = {"id": str(flow.flow_run.id), "name": flow.flow_run.name}

    def _run(self, task: Task[T]) -> T:
        if task.name == "publish" and self._before_publishing:
            self._before_publishing()
            self.check_stop()  # one may have come meanwhile
        attempt = _Attempt(partial(self.attempt, task), lambda: task.cached)
        upstream = {id(future): future for key in task.after if (future := self._futures.get(key))}
        future = self._context.copy().run(_submit, task.name, task.title, attempt, list(upstream.values()))
        self._futures |= dict.fromkeys(task.keys, future)
        result: T = attempt.result
        return result

    def _warn(self, message: str) -> None:
        # Outside the flow's context no server is set, and Prefect would start a second one for its logs.
        self._context.copy().run(self._logger.warning, "%s", message)

    @property
    def _slots(self) -> int:
        """A task starts when a worker is free, so that its duration is its work's. A remote lookup takes a while."""
        return self.workers.count + (0 if isinstance(self.store.files, LocalFiles) else self.workers.count // 4)
