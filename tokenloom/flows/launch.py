"""Starts a run beside the calling thread, which stays free to take signals and show progress."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tokenloom.errors import UsageError
from tokenloom.flows.building import build_dataset
from tokenloom.recipe.files import GivenRecipe, read_recipe
from tokenloom.recipe.model import Recipe, everything_read
from tokenloom.storage.store import StoreUrl
from tokenloom.tasks.progress import Progress
from tokenloom.tasks.runner import Runner
from tokenloom.tasks.workers import DaskObject, Settings
from tokenloom.waiting import spawn

Report = dict[str, Any]  # what a flow returns, and `--json` prints


@dataclass(frozen=True)
class Launch:
    graph: Callable[[Runner], Report]
    settings: Settings
    progress: Progress = field(default_factory=Progress)

    @classmethod
    def of_build(cls, recipe: Recipe, settings: Settings, expect: str | None = None) -> "Launch":
        if expect is not None and not re.fullmatch("[0-9a-f]{8,64}", expect := expect.strip().lower()):
            raise UsageError(f"expect takes a fingerprint, or its first 8 or more digits, not {expect!r}")
        paths = [path for source in everything_read(recipe) for path in source.path]
        return cls(
            partial(build_dataset, recipe=recipe, expect=expect or ""),
            replace(settings, in_process=any("memory://" in p for p in paths)),
        )

    def run(
        self, runner: Callable[[Settings, Progress], Runner] = Runner, meanwhile: Callable[[], object] = lambda: None
    ) -> Report:
        run = runner(self.settings, self.progress)
        result = spawn(partial(self.graph, run))
        try:
            while not result.done():
                meanwhile()
                wait([result], timeout=0.1)  # a signal that lands on another thread is handled only once this one wakes
            return result.result()
        finally:
            run.close(hurry=not result.done())


def build_without_server(
    recipe: GivenRecipe,
    store: StoreUrl = None,
    *,
    workers: int | None = None,
    overrides: Sequence[str] | None = None,
    scale: float = 1,
    dask: str | DaskObject | None = None,
    expect: str | None = None,
) -> Report:
    """`build`, recorded nowhere but in the store."""
    return Launch.of_build(read_recipe(recipe, overrides or (), scale), Settings(store, workers, dask), expect).run()
