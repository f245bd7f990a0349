"""The one mechanism that keys, writes and commits every step's output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tokenloom.hashing import json_digest
from tokenloom.storage.artifacts import Artifact, Draft, loaded_libraries
from tokenloom.storage.store import Record, Store, now


@dataclass(frozen=True)
class Step:
    name: str
    version: int  # raise it with any change to what `work` writes
    work: Callable[[Draft, Record, Any], Record]  # from the parameters and the payload, to files and their metadata
    heavy: bool = True  # it runs in a worker, not in the flow's process


@dataclass(frozen=True)
class Job:
    """`params` and `inputs` make the key. `payload` is only the way to reach them, and is asked for on a miss alone."""

    step: Step
    params: Record
    inputs: Sequence[Artifact]
    payload: Callable[[], Any]

    @cached_property
    def id(self) -> str:
        key = json_digest([self.step.name, self.step.version, self.params, [source.digest for source in self.inputs]])
        return f"{self.step.name}/{key[:32]}"


@dataclass(frozen=True)
class Output:
    draft: Draft
    meta: Record
    libraries: dict[str, str]

    def commit(self, job: Job, run: str, store: Store) -> Artifact:
        self.draft.store = store
        if self.meta.get("passing"):  # under a key that no build looks up, so that the next one tries again
            outcome = json_digest({name: file.sha256 for name, file in self.draft.files.items()})[:32]
            job = replace(job, params=job.params | {"outcome": outcome})
        inputs = [source.id for source in job.inputs]
        return self.draft.commit(
            Artifact(job.id, job.params, inputs, self.draft.files, self.meta, run, now(), self.libraries)
        )


def perform(step: Step, store: Store, params: Record, payload: Any) -> Output:
    draft = Draft(store)
    try:
        return Output(draft, step.work(draft, params, payload), loaded_libraries())
    except BaseException:
        draft.abandon()
        raise
