"""Pins a fastText model by copying its bytes into the store, and gives the measure that scores texts with it."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any, TypedDict

import numpy as np

from tokenloom.errors import RecipeError
from tokenloom.hashing import json_digest
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.pieces import reading_errors
from tokenloom.steps.measure import Columns, Measure
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft, File, read_chunks
from tokenloom.storage.files import Files
from tokenloom.storage.layout import MODEL

_MAGIC = (793712314).to_bytes(4, "little")  # with which every fastText file starts
_PREFIX = "__label__"
_KEPT_MODELS = 8


class Params(TypedDict):
    file: str
    stamp: str  # a digest of what tells when the file changes


class Result(TypedDict):
    pass


def job(file: InputFile) -> Job[Params, Result]:
    """The job that pins a model.

    A file with no stamp is copied by every build. Pieces are scored again only if its bytes have changed.
    """
    stamp = json_digest(file.key())
    return STEP.job(Params(file=file.label, stamp=stamp), [], lambda: file, Result())


def _work(draft: Draft, params: Params, file: InputFile) -> Result:
    with reading_errors(file), file.open(sequential=True) as raw, draft.open(MODEL) as writer:
        while data := raw.read(1 << 22):
            if not writer.size and not data.startswith(_MAGIC[: len(data)]):
                break
            writer.write(data)
        file.check_unchanged()
        if not writer.size:
            raise RecipeError(f"{file.label} is not a fastText model")
    return Result()


def measure(name: str, pinned: Artifact, label: str) -> Measure:
    file = pinned.files.get(MODEL, File("", 0, pinned.id))  # a plan's estimate has none
    label = label.removeprefix(_PREFIX)
    return Measure(
        f"score {name}", [file.sha256, label, version("fasttext-community")], partial(_scores, name, file, label)
    )


_models: dict[str, Any] = {}


def loaded(file: File, load: Callable[[], Any]) -> Any:
    """The model in this file. Each worker loads it only once."""
    if file.sha256 not in _models:
        if len(_models) == _KEPT_MODELS:
            del _models[next(iter(_models))]
        _models[file.sha256] = load()
    return _models[file.sha256]


def _load(name: str, files: Files, file: File) -> Any:
    import fasttext

    path = files.scratch()  # it reads only from a local file
    try:
        with path.open("wb") as copy:
            copy.writelines(read_chunks(files, file))
        return fasttext.load_model(str(path))
    except (ValueError, MemoryError) as error:
        raise RecipeError(f'the model of the score "{name}" cannot be loaded: {error}') from None
    finally:
        path.unlink(missing_ok=True)


def _scores(name: str, file: File, label: str, files: Files, texts: list[str]) -> Columns:
    """Each text's probability of the label.

    The model sees a text as one line, since the mark for the end of a line would make it stop there.
    """
    model = loaded(file, partial(_load, name, files, file))
    labels = {each.removeprefix(_PREFIX): each for each in model.get_labels()}
    if label not in labels:
        known = ", ".join(list(labels)[:20])
        raise RecipeError(f'the model of the score "{name}" has no label "{label}"; its labels are {known}')
    scores = []
    for text in texts:
        found, chances = model.predict(" ".join(text.replace("</s>", " ").split()), k=-1)
        scores.append(chances[found.index(labels[label])] if labels[label] in found else 0.0)
    return {name: np.clip(np.array(scores, np.float64), 0, 1)}  # it adds a little to each


STEP = Step("model", 1, _work, size="local")
