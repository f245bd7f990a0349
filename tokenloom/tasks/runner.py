"""What runs a graph's jobs. This runner needs no server; `prefect.py` and `planning.py` hold the other two.

A task's body is the same under all of them: look in the store, hand what is missing to a worker, and commit.
"""

import math
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypedDict, TypeVar

from tokenloom import waiting
from tokenloom.errors import PassingError, StoppedError, StoreError, TokenloomError, at_least
from tokenloom.sources import cutting
from tokenloom.sources.cutting import CutAnswer, CutRequest, FilePieces
from tokenloom.steps.step import Job, Output, P, R, Step, perform
from tokenloom.storage.artifacts import Artifact, lookup
from tokenloom.storage.leases import Lease
from tokenloom.storage.store import Store, now
from tokenloom.tasks.progress import Progress
from tokenloom.tasks.workers import InProcess, ProcessPool, Settings, Workers, answer
from tokenloom.waiting import spawn, usable_cores

T = TypeVar("T")

_WORKER_TRIES = 3
_SMALL_JOBS = 64  # in one task
_WORKERS_FOR_A_PIECE = 24  # Prefect starts tasks too slowly to give more workers one piece at a time


class WorkNeededError(Exception):
    """Under `Settings.cached_only`: something is not in the store."""


class StepReport(TypedDict):
    step: str
    source: str | None
    cached: bool


@dataclass(eq=False)
class Task(Generic[T]):
    """One unit that is shown and tried again as a whole."""

    name: str
    title: str
    work: Callable[[], T]
    keys: Sequence[str] = ()  # by which later tasks name it
    after: Sequence[str] = ()
    cached: bool = False  # all that it gives was in the store
    failures: list[PassingError] = field(default_factory=list)


@dataclass(eq=False)
class _Request:
    """A job that waits for its artifact."""

    job: Job[Any, Any]
    title: str
    source: str | None
    after: Sequence[str]
    future: Future[Artifact] = field(default_factory=Future)
    outcome: Artifact | Exception | None = None


class Runner:
    """Turns jobs into artifacts, several at once. The graph calls it from many threads."""

    exact = True  # no result is an estimate

    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.progress, self._settings = progress, settings
        self._stop, self._abandoned = threading.Event(), False
        self._lock = threading.Lock()
        self._queue: deque[_Request] = deque()
        self._busy: set[_Request] = set()  # the first request of each task that has yet to get its workers' answer
        self._made: set[str] = set()
        self._reports: dict[tuple[str, str | None], StepReport] = {}
        self._depths: dict[str, int] = {}
        self.artifacts: dict[str, Artifact] = {}  # all that it has made or found
        self._working = False
        self._record: dict[str, Any] = {"started": now(), "host": socket.gethostname(), "flow_run": None}
        self._here = InProcess()
        self._open()

    def _open(self) -> None:
        self.store = self.retrying(lambda: Store.create(self._settings.store))
        self.workers = _workers_for(self._settings, self.store)
        self.lease = self.retrying(lambda: Lease(self.store, "builds", self._stop))

    def close(self, *, hurry: bool = False) -> None:
        self._stop.set()
        self.workers.close()
        self._here.close()
        # A lease that is left behind expires, so a store that does not answer need not hold up the end.
        wait([spawn(self.lease.release)], timeout=1 if hurry else 60)

    # What the graph asks for.

    def submit(
        self, jobs: Sequence[Job[P, R]], title: str = "", source: str | None = None, after: Sequence[str] = ()
    ) -> list[Future[Artifact[P, R]]]:
        """Each job's artifact: from the store if it is there, else made and committed."""
        titles = [f"{title} {n + 1}/{len(jobs)}" if len(jobs) > 1 else title for n in range(len(jobs))]
        requests = [_Request(job, each.strip(), source, after) for job, each in zip(jobs, titles, strict=True)]
        self._queue.extend(requests)
        self._dispatch()
        return [request.future for request in requests]

    def make(
        self, job: Job[P, R], title: str = "", source: str | None = None, after: Sequence[str] = ()
    ) -> Artifact[P, R]:
        return self.submit([job], title, source, after)[0].result()

    def make_all(self, jobs: Sequence[Job[P, R]], title: str = "", source: str | None = None) -> list[Artifact[P, R]]:
        return self.results(self.submit(jobs, title, source))

    def has(self, job: Job[Any, Any]) -> bool:
        """Whether its artifact is in the store. Nothing is made."""

        def look() -> bool:
            self.lease.note([job.id])
            return lookup(self.store, job.id) is not None

        return self.retrying(look)

    def results(self, futures: Sequence[Future[T]]) -> list[T]:
        """Wait for each result. After a failure, those that have not started are dropped, and the others end first."""
        try:
            return [future.result() for future in futures]
        finally:
            wait([future for future in futures if not future.cancel()])

    def call(self, name: str, title: str, work: Callable[[], T], key: str = "", after: Sequence[str] = ()) -> T:
        """A task that makes no artifact."""
        return self.run(Task(name, title, work, [key], after))

    def cut(self, file: FilePieces, title: str, after: Sequence[str], more_bytes: float, more_spools: int) -> None:
        if self._settings.cached_only and file.files[0].remote:
            raise WorkNeededError
        self.call("cut", f"cut {title}", partial(file.extend, more_bytes, more_spools), f"cut {title}", after)

    def read_pieces(self, request: CutRequest) -> CutAnswer:
        return self.workers.run(cutting.cut, request, near=request.reader)

    def close_file(self, file: FilePieces) -> None:
        file.close()
        if reader := file.open_reader:
            spawn(partial(self.workers.run, cutting.close_reader, reader, near=reader))

    def together(self, works: Iterable[Callable[[], T]], at_once: int) -> list[T]:
        """Branches of the graph, and their results in order. The first failure ends the others at their next task."""
        turns = threading.Semaphore(at_once)
        futures: list[Future[T]] = []
        failures: list[BaseException] = []

        def done(future: Future[T]) -> None:
            if error := future.exception():
                failures.append(error)
                self._abandoned = True
            turns.release()

        for work in works:
            turns.acquire()
            if failures:
                turns.release()
                break
            futures.append(spawn(work))
            futures[-1].add_done_callback(done)
        for _ in range(at_once):
            turns.acquire()
        self._abandoned = False
        if failures:
            raise failures[0]
        return [future.result() for future in futures]

    def made(self, artifact: Artifact | str) -> bool:
        """Whether this run had to make it, and did not find it in the store."""
        return (artifact if isinstance(artifact, str) else artifact.id) in self._made

    def notice(self, message: str) -> None:
        if message not in self.progress.notices:
            self.progress.notices.append(message)
            self._warn(message)

    def begin_work(self) -> None:
        """Record the run in the store. It is called before anything is made or published."""
        if self._settings.cached_only:
            raise WorkNeededError
        with self._lock:
            if not self._working:
                self.store.put(f"runs/{self.lease.id}.json", self._record)
                self._working = True

    def check_stop(self) -> None:
        if self._stop.is_set() or self._abandoned:
            raise StoppedError("the run was stopped")

    @property
    def capacity(self) -> int:
        """How many pieces under way keep the workers busy, while others are being committed."""
        return (self.workers.count * 3 // 2 + 1) * self._pieces_per_task

    def reports(self) -> list[StepReport]:
        """A report for each job, in the order of the graph."""
        depths: dict[str, int] = {}
        for artifact_id, depth in self._depths.items():
            step = artifact_id.partition("/")[0]
            depths[step] = max(depth, depths.get(step, 0))
        ranks = {step: (depth, number) for number, (step, depth) in enumerate(depths.items())}
        return sorted(self._reports.values(), key=lambda each: (ranks[each["step"]], each["source"] or ""))

    # How tasks run.

    def run(self, task: Task[T]) -> T:
        self.check_stop()
        self.progress.doing = task.title
        return self._run(task)

    def retrying(self, work: Callable[[], T]) -> T:
        """Work that is no task, tried again as one is."""
        return Runner._run(self, Task("", "", work))

    def attempt(self, task: Task[T]) -> T:
        """One try. A PassingError comes out of it only if another try should follow."""
        try:
            return task.work()
        except PassingError as error:
            task.failures.append(error)
            deaths = sum(not isinstance(each, StoreError) for each in task.failures)
            if deaths >= _WORKER_TRIES or len(task.failures) > len(waiting.WAITS):
                kind = StoreError if isinstance(error, StoreError) else TokenloomError
                place = f"{task.title}: " if task.title and kind is not StoreError else ""
                raise kind(f"{place}{error}. Finished pieces are kept: run it again to go on") from error
            self.notice(f"trying again: {error}")
            raise

    def _run(self, task: Task[T]) -> T:
        def pause(seconds: float) -> None:
            if self._stop.wait(seconds):
                raise StoppedError("the run was stopped")

        return waiting.patiently(partial(self.attempt, task), sleep=pause)

    def _warn(self, message: str) -> None:
        """The command line shows `progress.notices` by itself."""

    @property
    def _slots(self) -> int:
        """Tasks that may be on their way to a worker, or on one."""
        return self.workers.count * 3 // 2 + 1

    @property
    def _pieces_per_task(self) -> int:
        return 1 + self.workers.count // _WORKERS_FOR_A_PIECE

    def _dispatch(self, answered: _Request | None = None) -> None:
        """Start a task for each free slot, with a batch of waiting jobs. `answered` has just given up its slot."""
        with self._lock:
            self._busy.discard(answered)
            while self._queue and len(self._busy) < self._slots:
                if batch := self._next_batch():
                    self._busy.add(batch[0])
                    spawn(partial(self._serve, batch))

    def _next_batch(self) -> list[_Request]:
        """Take as many alike jobs from the queue as go in one task, less those that were cancelled."""
        first = self._queue[0]
        for_each_worker = math.ceil(len(self._queue) / self.workers.count)
        sizes = {"small": min(_SMALL_JOBS, for_each_worker), "piece": self._pieces_per_task}
        size = sizes.get(first.job.step.size, 1)
        batch: list[_Request] = []
        while self._queue and len(batch) < size and _alike(self._queue[0], first):
            request = self._queue.popleft()
            if request.future.set_running_or_notify_cancel():
                batch.append(request)
        return batch

    def _serve(self, batch: list[_Request]) -> None:
        """Run a batch as one task, and give each of its requests an artifact or an error."""
        first, failure = batch[0], None
        name = first.job.step.name
        title = f"{name} {first.title}".strip() + (f" and {len(batch) - 1} more" if batch[1:] else "")
        after = [key for each in batch for key in (*(source.id for source in each.job.inputs), *each.after)]
        task: Task[None] = Task(name, title, lambda: self._fulfil(task, batch), [each.job.id for each in batch], after)
        try:
            self.run(task)
        except BaseException as error:
            failure = error
        self._dispatch(first)
        for request in batch:
            if isinstance(artifact := request.outcome, Artifact):
                depth = 1 + max((self._depths.get(source, 0) for source in artifact.inputs), default=0)
                self._depths[artifact.id] = depth
                self.artifacts[artifact.id] = artifact
                cached = request.job.id not in self._made
                self._reports[request.job.id, request.source] = StepReport(
                    step=name, source=request.source, cached=cached
                )
                request.future.set_result(artifact)
            else:
                request.future.set_exception(artifact or failure)

    def _fulfil(self, task: Task[None], batch: list[_Request]) -> None:
        """A task's body: look each job up, and make the missing ones.

        Each gets an outcome of its own, since one that fails past a budget must not fail those before it.
        """
        wanted = [request for request in batch if not request.outcome]
        self.lease.note([request.job.id for request in wanted])
        found = self.store.files.each(lambda request: lookup(self.store, request.job.id), wanted)
        for request, artifact in zip(wanted, found, strict=True):
            request.outcome = artifact
        task.cached = all(found) and not task.failures
        if missing := [request for request in wanted if not request.outcome]:
            self.begin_work()
            self._make(missing, lambda: self._dispatch(batch[0]))
        if error := next((each.outcome for each in batch if isinstance(each.outcome, Exception)), None):
            raise error

    def _make(self, requests: list[_Request], answered: Callable[[], None]) -> None:
        step = requests[0].job.step
        workers = self._here if step.size == "local" else self.workers
        workers.start()
        calls = {}
        for request in requests:
            self._made.add(request.job.id)
            with _outcome_on_failure(request):
                calls[request] = (request.job.params, request.job.given())
        outputs = workers.run(_perform_each, step, self.store, list(calls.values()))
        answered()

        def commit(pair: tuple[_Request, tuple[Output | None, Exception | None]]) -> None:
            request, (output, error) = pair
            with _outcome_on_failure(request):
                if not output:
                    raise error or AssertionError
                request.outcome = output.commit(request.job, self.lease.id, self.store)
                self._made.add(request.outcome.id)

        self.store.files.each(commit, list(zip(calls, outputs, strict=True)))


@contextmanager
def _outcome_on_failure(request: _Request) -> Iterator[None]:
    try:
        yield
    except PassingError:
        raise
    except Exception as error:
        request.outcome = error


def _workers_for(settings: Settings, store: Store) -> Workers:
    count = usable_cores() if settings.workers is None else settings.workers
    at_least(1, workers=count)
    if settings.dask and not settings.cached_only:
        from tokenloom.tasks.cluster import Cluster

        return Cluster(settings.dask, store)
    alone = count == 1 or settings.in_process or settings.cached_only or store.files.url.startswith("memory://")
    return InProcess() if alone else ProcessPool(count)


def _alike(one: _Request, other: _Request) -> bool:
    return one.job.step is other.job.step and one.source == other.source


def _perform_each(
    step: Step[Any, Any, Any], store: Store, calls: list[tuple[Any, Any]]
) -> list[tuple[Output | None, Exception | None]]:
    return [answer(partial(perform, step, store, *call)) for call in calls]
