"""A benchmark's n-grams, and where each of its items lies."""

from typing import Any, NamedTuple, TypedDict

import numpy as np

from tokenloom.curation import overlap
from tokenloom.curation.characters import UNICODE
from tokenloom.hashing import json_digest
from tokenloom.sources.benchmarks import read_items
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.layout import ITEMS
from tokenloom.storage.tables import write_table

GRAMS = "grams.parquet"


class Params(TypedDict):
    files: str  # a digest of their names and stamps
    reading: dict[str, Any]
    skip: int
    split_on: str | None
    ngram: int
    unicode: str


class Result(TypedDict):
    items: int
    unchecked: int
    files: list[str]
    warnings: list[str]


Benchmarked = Artifact[Params, Result]


class _Given(NamedTuple):
    files: list[InputFile]
    reading: Reading


def job(files: list[InputFile], reading: Reading, skip: int, split_on: str | None, ngram: int) -> Job[Params, Result]:
    """The job that reads a benchmark.

    A file with no stamp is read by every build. Pieces are measured again only if its n-grams have changed.
    """
    known = [[file.label, file.key()] for file in files]
    known += [[file.below for file in files]] * reading.uses_path
    params = Params(
        files=json_digest(known), reading=reading.key(), skip=skip, split_on=split_on, ngram=ngram, unicode=UNICODE
    )
    remote = any(file.remote for file in files)
    return STEP.job(
        params,
        [],
        lambda: _Given(files, reading),
        Result(items=1, unchecked=0, files=[], warnings=[]) if remote else "run",
    )


def _work(draft: Draft, params: Params, given: _Given) -> Result:
    items, warnings = read_items(given.files, given.reading, params["skip"], params["split_on"])
    grams = overlap.grams([item.text for item in items], params["ngram"])
    with draft.open(GRAMS) as writer:
        write_table(writer, grams._asdict())
    numbers: dict[str, int] = {}
    places = [(numbers.setdefault(item.file, len(numbers)), item.row, item.line or 0) for item in items]
    with draft.open(ITEMS) as writer:
        write_table(writer, dict(zip(["file", "row", "line"], np.array(places, np.int64).T, strict=True)))
    unchecked = len(items) - len(np.unique(grams.items))
    return Result(items=len(items), unchecked=unchecked, files=list(numbers), warnings=warnings)


STEP = Step("benchmark", 2, _work)
