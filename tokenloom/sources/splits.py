"""Keeps a training source from reading files that their names show to be held out."""

import re
from collections.abc import Collection

from tokenloom.errors import SourceError
from tokenloom.recipe.formats import CODE, NOTES
from tokenloom.recipe.model import Source
from tokenloom.sources.formats import format_by_name
from tokenloom.sources.inputs import InputFile

_SPLITS = {  # as the datasets library reads names
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SPLIT_WORDS = {word for words in _SPLITS.values() for word in words}


def _words(path: str) -> list[str]:
    return re.split(r"[-._ /0-9*?{},]+", path.lower())


def splits_named(path: str) -> set[str]:
    """The splits that a path, or a pattern for paths, has a word for."""
    words = set(_words(path))
    return {split for split, names in _SPLITS.items() if words.intersection(names)}


def check_split(source: Source, files: list[InputFile]) -> None:
    """Only a save_to_disk folder has splits to choose from. Elsewhere a split that is set must fit every file."""
    wanted = splits_named(source.split)
    for file in files if "split" in source.model_fields_set else ():
        unnamed = source.split != "train" and source.split not in "/".join(file.url.split("/")[-2:])
        named = splits_named(file.below)
        if unnamed or (named and wanted and not named & wanted):
            raise SourceError(
                f'split "{source.split}" chooses nothing among plain files such as {file.label}: '
                "name that split's files in path, and remove split"
            )


def held_out(files: list[InputFile]) -> list[InputFile]:
    """The files of a validation or test split, if the others include a training split.

    A text file's name is often a title, as in `blood-test.txt`. So it counts only if it, or a folder above it,
    differs from a training one in nothing but the split.
    """
    training, others = _by_name(files)
    shapes = {shape for file in training for shape in _shapes(file.below)}
    return [file for file in others if _holds_rows(file) or shapes & _shapes(file.below)]


def check_held_out(files: list[InputFile], asked_for: Collection[str], key: str) -> list[str]:
    """Refuse held-out files, and give a warning of any whose name only may show a split.

    `asked_for` has the URLs of the files whose split the recipe spells out, under `key`.
    """
    training, others = _by_name(files)
    if unasked := [file for file in held_out(files) if file.url not in asked_for]:
        raise SourceError(
            f"it would train on both {training[0].below} and {unasked[0].below}, whose names show different splits: "
            f"name only the training files in {key}, and give the others to a source with validation_only: true. "
            f"To train on both, name each in {key}"
        )
    if doubtful := [file for file in others if file.url not in asked_for]:
        return [
            f"it reads both {training[0].below} and {doubtful[0].below}: if these are splits, name one's files in {key}"
        ]
    return []


def _by_name(files: list[InputFile]) -> tuple[list[InputFile], list[InputFile]]:
    """Those named for training, and, if there are any, those named for another split. Code is neither."""
    data = [file for file in files if file.name.rpartition(".")[2] not in CODE | NOTES]
    named = [(file, _splits_of(file.below)) for file in data]
    training = [file for file, splits in named if "train" in splits]
    others = [file for file, splits in named if splits and "train" not in splits]
    return training, others if training else []


def _splits_of(path: str) -> set[str]:
    """The last name that shows a split decides, as in `train/test.jsonl`."""
    return next(filter(None, map(splits_named, reversed(path.split("/")))), set())


def _holds_rows(file: InputFile) -> bool:
    return format_by_name(file.name) not in ("text", None)


def _shapes(path: str) -> set[tuple[str, ...]]:
    """For each name in the path that shows a split, its other words."""
    names = [name for name in path.split("/") if splits_named(name)]
    return {tuple(word for word in _words(name) if word and word not in _SPLIT_WORDS) for name in names}
