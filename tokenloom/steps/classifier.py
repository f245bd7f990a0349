"""For `like`: trains a classifier of some examples against what was drawn from a source, and scores texts with it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypedDict

import numpy as np

from tokenloom.curation import likeness
from tokenloom.curation.characters import UNICODE
from tokenloom.errors import RecipeError, SourceError
from tokenloom.hashing import document_hash, json_digest
from tokenloom.sources.benchmarks import read_items
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.steps import draw
from tokenloom.steps.measure import Columns, Measure
from tokenloom.steps.model import loaded
from tokenloom.steps.step import Job, Step
from tokenloom.steps.text import Reader, Stored
from tokenloom.storage.artifacts import Artifact, Draft, File, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import MODEL

_FEWEST = 10  # texts of each class
_TESTED = 5  # one in so many is kept from training, to test the model on


class Params(TypedDict):
    examples: list[str]  # their files
    stamp: str  # a digest of what tells when those change
    reading: dict[str, Any]
    unicode: str


class Result(TypedDict):
    examples: int
    others: int
    accuracy: float


class _Given(NamedTuple):
    files: list[InputFile]
    reading: Reading
    drawn: Sequence[Stored]


def job(files: list[InputFile], reading: Reading, drawn: Sequence[Stored]) -> Job[Params, Result]:
    stamp = json_digest([file.key() for file in files])
    params = Params(examples=[file.label for file in files], stamp=stamp, reading=reading.key(), unicode=UNICODE)
    return STEP.job(params, drawn, lambda: _Given(files, reading, drawn), Result(examples=0, others=0, accuracy=0))


def _work(draft: Draft, params: Params, given: _Given) -> Result:
    try:
        items, _ = read_items(given.files, given.reading, 0, "file")
    except SourceError as error:  # it is not the source's fault, so no fallback may hide it
        raise RecipeError(f"like: {error}") from None
    known = {document_hash(item.text): item.text for item in items if item.text.strip()}
    examples = list(draw.first_drawn(known).values())
    drawn = draw.drawn_from(batch for each in given.drawn for batch in Reader(each).batches(draft.store.files))
    others = [text for value, text in drawn.items() if value not in known]
    if len(examples) < _FEWEST:
        raise RecipeError(
            f"like needs {_FEWEST} different examples or more, and {params['examples'][0]} has {len(examples)}"
        )
    if len(others) < _FEWEST:
        raise SourceError(f"like needs {_FEWEST} of its documents that are no examples, and it has {len(others)}")

    model = likeness.train(_untested(examples), _untested(others))
    draft.write(MODEL, np.concatenate(model).astype("<f4").tobytes())
    accuracy = likeness.accuracy(model, examples[::_TESTED], others[::_TESTED])
    return Result(examples=len(examples), others=len(others), accuracy=accuracy)


def _untested(texts: list[str]) -> list[str]:
    return [text for number, text in enumerate(texts) if number % _TESTED]


def measure(name: str, trained: Artifact) -> Measure:
    file = trained.files.get(MODEL, File("", 0, trained.id))  # a plan's estimate has none
    return Measure(f"score {name}", [file.sha256, UNICODE], partial(_scores, name, file))


def _scores(name: str, file: File, files: Files, texts: list[str]) -> Columns:
    def load() -> likeness.Model:
        numbers = np.frombuffer(read_file(files, file), "<f4")
        return likeness.Model(*np.split(numbers, [len(numbers) // 2]))

    return {name: loaded(file, load).scores(texts)}


STEP = Step("classifier", 1, _work)
