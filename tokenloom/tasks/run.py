"""One run of a flow. Every unit of work passes through `Run.task`, with or without a Prefect server.

A run may begin before its server is up. Tasks started by then are recorded once it is; later ones run inside their
Prefect tasks. Either way the graph is walked once.
"""

import socket
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from tokenloom.errors import PassingError, StoppedError, StoreError, TokenloomError, at_least
from tokenloom.steps.job import Job, perform
from tokenloom.storage.artifacts import Artifact, lookup
from tokenloom.storage.leases import Lease
from tokenloom.storage.store import Record, Store, StoreUrl, now
from tokenloom.tasks.progress import Progress
from tokenloom.tasks.workers import InProcess, ProcessPool, Workers, usable_cores
from tokenloom.waiting import settle, spawn

R = TypeVar("R")
Work = Callable[[], tuple[R, bool]]  # gives its result, and whether that was there already

RETRY_WAITS = (0.5, 1, 2, 4, 8, 15)  # seconds, while a store is out of reach
_WORKER_TRIES = 3


@dataclass(frozen=True)
class Settings:
    """How to run. None of it is ever hashed."""

    store: StoreUrl = None
    workers: int | None = None
    dask: str | None = None
    in_process: bool = False  # something that the run reads exists in this process alone


@dataclass
class Task:
    step: str
    title: str
    key: str
    after: Sequence[str]  # the keys of the tasks whose results it uses
    outcome: Future[tuple[Any, bool]] = field(default_factory=Future)

    def run(self, work: Work[R], recorder: "Recorder | None") -> R:
        """Do the work once, inside its Prefect task if a recorder expects it."""

        def attempt() -> tuple[R, bool]:
            settle(self.outcome, work)
            return self.outcome.result()

        if recorder:
            recorder.record(self, attempt)
        # If Prefect could not run the task, its record is lost but its work must not be.
        return (self.outcome.result() if self.outcome.done() else attempt())[0]


class Recorder(Protocol):
    flow_run: Record

    def expect(self, task: Task) -> None: ...

    def record(self, task: Task, work: Work[Any]) -> None: ...

    def warn(self, message: str) -> None: ...


class Run:
    def __init__(self, settings: Settings) -> None:
        count = usable_cores() if settings.workers is None else settings.workers
        at_least(1, workers=count)
        self.progress = Progress()
        self.units: dict[tuple[str, str | None], Record] = {}
        self.working = threading.Event()  # something was not in the store
        self._stop = threading.Event()
        self._abandoned = False
        self._made: set[str] = set()
        self._lock = threading.Lock()
        self._recorder: Recorder | None = None
        self._unrecorded: list[Task] = []
        self.store = self.retrying(lambda: Store.create(settings.store))
        self.workers = _workers(settings, count, self.store)
        self.lease = self.retrying(lambda: Lease(self.store, "builds", self._stop))
        self._record: Record = {"started": now(), "host": socket.gethostname(), "flow_run": None}

    def close(self, *, hurry: bool = False) -> None:
        self._stop.set()
        self.workers.close()
        # A lease that is left behind expires, so a store that does not answer need not hold up the end.
        wait([spawn(self.lease.release)], timeout=1 if hurry else 60)

    def attach(self, recorder: Recorder) -> None:
        with self._lock:
            for task in self._unrecorded:
                recorder.expect(task)
            self._recorder, self._record["flow_run"] = recorder, recorder.flow_run
            if self.working.is_set():
                self._save_record()
        for message in list(self.progress.notices):
            recorder.warn(message)
        for task in self._unrecorded:
            recorder.record(task, task.outcome.result)

    def notice(self, message: str) -> None:
        if message not in self.progress.notices:
            self.progress.notices.append(message)
            if self._recorder:
                self._recorder.warn(message)

    def begin_work(self) -> None:
        with self._lock:
            if not self.working.is_set():
                self._save_record()
                self.working.set()

    def check_stop(self) -> None:
        if self._stop.is_set() or self._abandoned:
            raise StoppedError("the run was stopped")

    def task(self, step: str, title: str, work: Work[R], key: str = "", after: Sequence[str] = ()) -> R:
        self.check_stop()
        task = Task(step, title, key, after)
        self.progress.doing = title
        with self._lock:
            if recorder := self._recorder:
                recorder.expect(task)
            else:
                self._unrecorded.append(task)
        return task.run(lambda: self.retrying(work, title), recorder)

    def make(self, job: Job, title: str = "", source: str | None = None, after: Sequence[str] = ()) -> Artifact:
        """The job's artifact: from the store if it is there, else made and committed."""

        def work() -> tuple[Artifact, bool]:
            self.lease.note([job.id])
            if found := lookup(self.store, job.id):
                return found, True
            if job.step.heavy:
                self.workers.start()
            self.begin_work()
            self._made.add(job.id)
            arguments = (job.step, self.store, job.params, job.payload())
            output = self.workers.run(perform, *arguments) if job.step.heavy else perform(*arguments)
            return output.commit(job, self.lease.id, self.store), False

        title = f"{job.step.name} {title}".strip()
        artifact = self.task(job.step.name, title, work, job.id, [*(source.id for source in job.inputs), *after])
        self.units[job.id, source] = {"step": job.step.name, "source": source, "cached": job.id not in self._made}
        return artifact

    def made(self, artifact: Artifact) -> bool:
        return artifact.id in self._made

    def together(self, works: Iterable[Callable[[], R]], at_once: int) -> list[R]:
        """The works' results, in order. The first failure ends the others at their next task."""
        turns = threading.Semaphore(at_once)
        futures: list[Future[R]] = []
        failures: list[BaseException] = []

        def done(future: Future[R]) -> None:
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

    def retrying(self, work: Callable[[], R], title: str = "") -> R:
        waits, deaths = iter(RETRY_WAITS), 0
        while True:
            try:
                return work()
            except PassingError as error:
                deaths += not isinstance(error, StoreError)
                if deaths >= _WORKER_TRIES or (pause := next(waits, None)) is None:
                    kind = StoreError if isinstance(error, StoreError) else TokenloomError  # not to be tried again
                    place = f"{title}: " if title and kind is not StoreError else ""
                    raise kind(f"{place}{error}. Finished pieces are kept: run it again to go on") from error
                self.notice(f"trying again: {error}")
                if self._stop.wait(pause):
                    raise StoppedError("the run was stopped") from None

    def _save_record(self) -> None:
        self.store.put(f"runs/{self.lease.id}.json", self._record)


def _workers(settings: Settings, count: int, store: Store) -> Workers:
    if settings.dask:
        from tokenloom.tasks.cluster import Cluster

        return Cluster(settings.dask, store)
    alone = count == 1 or settings.in_process or store.files.url.startswith("memory://")
    return InProcess() if alone else ProcessPool(count)
