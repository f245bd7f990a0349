"""Starts a run beside the calling thread, which stays free to take signals, start a server or show progress."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextvars import ContextVar
from dataclasses import replace
from typing import Self

from tokenloom.flows.chain import build_dataset
from tokenloom.recipe.files import read_recipe
from tokenloom.recipe.model import Recipe
from tokenloom.storage.store import Record, StoreUrl
from tokenloom.tasks.run import Recorder, Run, Settings
from tokenloom.waiting import spawn


class Launched:
    def __init__(self, work: Callable[[Run], Record], settings: Settings, recorder: Recorder | None = None) -> None:
        self.run = Run(settings)
        if recorder:
            self.run.attach(recorder)
        self.result = spawn(lambda: work(self.run))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.run.close(hurry=not self.result.done())

    def report(self) -> Record:
        # A signal that lands on another thread is handled only once the main one wakes.
        while not self.result.done():
            wait([self.result], timeout=0.1)
        return self.result.result()

    def has_work(self) -> bool:
        """Wait until the run either needs to make something or has ended without."""
        while not self.run.working.is_set() and not self.result.done():
            wait([self.result], timeout=0.02)
        return self.run.working.is_set()


def launch_build(recipe: Recipe, settings: Settings, recorder: Recorder | None = None) -> Launched:
    paths = [path for source in [*recipe.sources, *recipe.reserves] for path in source.path]
    settings = replace(settings, in_process=any("memory://" in path for path in paths))
    return Launched(lambda run: build_dataset(run, recipe), settings, recorder)


# A run that began before its flow run, for the flow to adopt.
head_start: ContextVar[Launched | None] = ContextVar("head_start", default=None)


def build_without_server(
    recipe: Recipe | str | os.PathLike[str],
    store: StoreUrl = None,
    *,
    workers: int | None = None,
    overrides: Sequence[str] | None = None,
    scale: float = 1,
    dask: str | None = None,
) -> Record:
    """`build`, recorded nowhere but in the store."""
    with launch_build(read_recipe(recipe, overrides or (), scale), Settings(store, workers, dask)) as started:
        return started.report()
