"""How a step is declared, and the one mechanism that keys, writes and commits every step's output.

A step's module holds its `Params` and `Result`, its work, a `STEP`, and a `job` function that the graph calls. Keys,
Prefect tasks, plans, lineage and gc need nothing more.
"""

import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any, Generic, Literal, Self, TypeVar, cast

from tokenloom.hashing import json_digest
from tokenloom.storage.artifacts import Artifact, Draft, loaded_libraries
from tokenloom.storage.store import Store, now

P = TypeVar("P", bound=Mapping[str, Any])
R = TypeVar("R", bound=Mapping[str, Any])
G = TypeVar("G")


class Subject:
    """What a job is about, for a step whose estimates the planning runner works out."""


@dataclass(frozen=True)
class Step(Generic[P, G, R]):
    """`work` takes the parameters and what its job gives it, writes files to the draft, and returns its result.

    `size` says how its jobs are run: each in a task of its own on a worker (`large`), several to a task on a large
    cluster (`piece`), many to a task (`small`), or in the flow's own process (`local`).
    """

    name: str
    version: int  # raise it with any change to what `work` writes
    work: Callable[[Draft, P, G], R]
    size: Literal["large", "piece", "small", "local"] = "large"

    def __post_init__(self) -> None:
        if not re.fullmatch("[a-z]+", self.name):  # gc and lineage would not know its artifacts' ids
            raise ValueError(f"a step's name is lower-case letters only, and not {self.name!r}")

    def job(
        self,
        params: P,
        inputs: Sequence[Artifact],
        given: Callable[[], G],
        estimate: R | Subject | Literal["run"] | None = None,
    ) -> "Job[P, R]":
        """`params` and `inputs` make the key, so they must hold all that affects the output.

        `given` is only the way to reach the inputs, and is called on a miss alone. Its result is pickled.
        `estimate` is the result that `plan` goes on with, or "run" if the work is so cheap that it should just do
        it, in a temporary folder. With none, `plan` stops here.
        """
        return Job(self, params, inputs, given, estimate)


@dataclass(frozen=True)
class Job(Generic[P, R]):
    """One use of a step."""

    step: Step[P, Any, R]
    params: P
    inputs: Sequence[Artifact]
    given: Callable[[], Any]
    estimate: R | Subject | Literal["run"] | None

    @cached_property
    def id(self) -> str:
        key = json_digest([self.step.name, self.step.version, self.params, [source.digest for source in self.inputs]])
        return f"{self.step.name}/{key[:32]}"

    def rekeyed(self, **marks: object) -> Self:
        """The same job with more parameters, and so under another key."""
        return replace(self, params=cast(P, {**self.params, **marks}))


@dataclass(frozen=True)
class Output:
    """What a worker sends back. The flow commits it, so that the worker need not wait for the disk."""

    draft: Draft
    result: Mapping[str, Any]
    libraries: dict[str, str]

    def commit(self, job: Job[Any, Any], run: str, store: Store) -> Artifact:
        """Record the artifact under the job's key, or under another if the result has `rekey` or `passing`."""
        self.draft.store = store
        if marks := self.result.get("rekey"):  # what turned out to affect the output
            job = job.rekeyed(**marks)
        if self.result.get("passing"):  # a fault that may pass: use a key that no build looks up, so it tries again
            job = job.rekeyed(outcome=json_digest({name: file.sha256 for name, file in self.draft.files.items()})[:32])
        inputs = [source.id for source in job.inputs]
        return self.draft.commit(
            Artifact(
                job.id,
                job.params,
                inputs,
                self.draft.files,
                self.result,
                run,
                now(),
                self.libraries,
                self.draft.features,
            )
        )


def perform(step: Step[P, G, Any], store: Store, params: P, given: G) -> Output:
    """On a worker: do a job's work, and leave no file behind if it fails."""
    draft = Draft(store)
    try:
        return Output(draft, step.work(draft, params, given), loaded_libraries())
    except BaseException:
        draft.abandon()
        raise


def declared_steps() -> dict[str, Step[Any, Any, Any]]:
    """The `STEP` of each module in this package."""
    package = import_module("tokenloom.steps")
    modules = [import_module(f"{package.__name__}.{found.name}") for found in pkgutil.iter_modules(package.__path__)]
    return {module.STEP.name: module.STEP for module in modules if hasattr(module, "STEP")}
