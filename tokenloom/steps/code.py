"""Keeps the source of a recipe's own functions with its version, for `tokenloom recipe` to write out."""

from collections.abc import Iterator
from hashlib import sha256
from typing import TYPE_CHECKING, TypedDict

from tokenloom.sources.user_code import load_function
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Draft
from tokenloom.storage.layout import CODE_STEP

if TYPE_CHECKING:
    from tokenloom.recipe.model import Recipe


class Params(TypedDict):
    digests: dict[str, str]  # of each file, by its path from the recipe's folder


class Result(TypedDict):
    pass


def jobs(recipe: "Recipe") -> list[Job[Params, Result]]:
    """One job, or none if the recipe has no code of its own."""
    files: dict[str, bytes] = {}
    for key, function, version in _functions(recipe):
        files |= load_function(key, function, version, recipe.folder or "").files
    params = Params(digests={name: sha256(content).hexdigest() for name, content in files.items()})
    return [STEP.job(params, [], lambda: files, "run")] if files else []


def _functions(recipe: "Recipe") -> Iterator[tuple[str, str, str]]:
    """The key, the name and the version of each of the recipe's own functions."""
    from tokenloom.recipe.model import everything_read

    for source in everything_read(recipe):
        if source.transform:
            yield "transform", source.transform, source.transform_version
        if source.signals:
            yield "signals", source.signals, source.signals_version
        for edit in source.edit:
            if isinstance(edit, str) and ":" in edit:
                yield "edit", edit, source.edit_version


def _work(draft: Draft, params: Params, files: dict[str, bytes]) -> Result:
    for name, content in files.items():
        draft.write(name, content)
    return Result()


STEP = Step(CODE_STEP, 1, _work, size="local")
