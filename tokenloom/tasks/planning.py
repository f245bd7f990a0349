"""The runner of a plan. It looks jobs up, and goes on with an estimate where one is missing.

It writes nothing to the store and downloads no data.
"""

import tempfile
import uuid
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from tokenloom.errors import TokenloomError
from tokenloom.sources.cutting import FilePieces
from tokenloom.steps.step import Job, P, R, perform
from tokenloom.steps.tokenize import Unencoded
from tokenloom.storage.artifacts import Artifact, lookup
from tokenloom.storage.files import Entry, Files
from tokenloom.storage.local import LocalFiles
from tokenloom.storage.store import Store
from tokenloom.tasks.estimates import TokenEstimates
from tokenloom.tasks.runner import Runner
from tokenloom.tasks.workers import InProcess
from tokenloom.waiting import settle


class UnforeseenError(TokenloomError):
    """A missing job that has no estimate."""


class _Overlay(Files):
    """A store's files, with all that is written kept in a folder beside them."""

    def __init__(self, below: Files, folder: Path) -> None:
        self.url, self._below, self._above = below.url, below, LocalFiles(folder)

    def _holder(self, path: str) -> Files:
        return self._above if self._above.entry(path) else self._below

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        return self._holder(path).read(path, start, end)

    def entry(self, path: str) -> Entry | None:
        return self._holder(path).entry(path)

    def listing(self, folder: str) -> dict[str, Entry]:
        return self._below.listing(folder)

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        self._above.write(path, data, durable=False)

    def create(self, path: str, data: bytes) -> bool:
        self.write(path, data)
        return True

    def scratch(self) -> Path:
        return self._above.scratch()

    def adopt(self, scratch: Path, path: str) -> None:
        self.write(path, scratch.read_bytes())

    def delete(self, path: str) -> None:
        self._above.delete(path)


class PlanRunner(Runner):
    """Walks the graph without doing its costly work. `made` then tells what a build would make."""

    first_missing: str | None = None  # a step's name

    def _open(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tokenloom-plan-")
        self.store, self.workers = Store.open(self._settings.store), InProcess()
        self.store.files = _Overlay(self.store.files, Path(self._folder.name))
        self._estimates: dict[str | None, TokenEstimates] = defaultdict(lambda: TokenEstimates(self.store.files))

    def close(self, *, hurry: bool = False) -> None:
        self.workers.close()
        self._folder.cleanup()

    def submit(
        self, jobs: Sequence[Job[P, R]], title: str = "", source: str | None = None, after: Sequence[str] = ()
    ) -> list[Future[Artifact[P, R]]]:
        futures = [Future[Artifact[P, R]]() for _ in jobs]
        for future, job in zip(futures, jobs, strict=True):
            settle(future, partial(self._foresee, job, source))
        return futures

    def cut(self, file: FilePieces, title: str, after: Sequence[str], more_bytes: float, more_spools: int) -> None:
        if file.files[0].remote:  # to cut it is to fetch it
            file.estimate_rest()
        else:
            super().cut(file, title, after, more_bytes, more_spools)

    @property
    def capacity(self) -> int:
        return 1

    def has(self, job: Job[Any, Any]) -> bool:
        return lookup(self.store, job.id) is not None

    def _foresee(self, job: Job[Any, Any], source: str | None) -> Artifact:
        if not any(map(self.made, job.inputs)) and (found := lookup(self.store, job.id)):
            if isinstance(job.estimate, Unencoded):
                self._estimates[source].learn(job.estimate, found.meta["tokens"])
            return found
        self.first_missing = self.first_missing or job.step.name
        self._made.add(job.id)
        if job.estimate is None:
            raise UnforeseenError(f"a plan cannot see past the {job.step.name} step, which has no estimate")
        if job.estimate == "run":
            return perform(job.step, self.store, job.params, job.given()).commit(job, uuid.uuid4().hex, self.store)
        self.exact = False
        estimate = job.estimate
        if isinstance(estimate, Unencoded):
            estimate = self._estimates[source].estimate(estimate)
        return Artifact(job.id, job.params, [each.id for each in job.inputs], {}, estimate, "", "", {})
