"""What the names of files, or of an archive's members, say about their splits."""

import re
from collections.abc import Iterable

from tokenloom.recipe.formats import CODE, NOTES
from tokenloom.sources.formats import format_by_name

_SPLITS = {  # as the datasets library reads names
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SPLIT_OF_WORD = {word: split for split, words in _SPLITS.items() for word in words}
_BETWEEN_WORDS = re.compile(r"[-._ /0-9*?{},]+")


def splits_named(path: str) -> set[str]:
    """The splits that a path, or a pattern for paths, has a word for."""
    return {_SPLIT_OF_WORD[word] for word in _words(path) if word in _SPLIT_OF_WORD}


def splits_of(path: str) -> set[str]:
    """The splits of the last name in the path that shows any, as in `train/test.jsonl`. Code has none."""
    if path.rpartition(".")[2] in CODE | NOTES or not splits_named(path):
        return set()
    return next(filter(None, map(splits_named, reversed(path.split("/")))))


def by_split(paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """Those named for training, and, if there are any, those named for another split."""
    training, others = [], []
    for path in paths:
        if "train" in (splits := splits_of(path)):
            training.append(path)
        elif splits:
            others.append(path)
    return training, others if training else []


def surely_held_out(training: list[str], others: list[str]) -> list[str]:
    """Those of `others` whose names can only mean a split.

    A text file's name is often a title, as in `blood-test.txt`. So it counts only if it, or a folder above it, has no
    other word, or the same other words as a training one.
    """
    shapes = {(), *(shape for path in training for shape in _shapes(path))}
    return [path for path in others if format_by_name(path) not in ("text", None) or shapes & _shapes(path)]


def _words(path: str) -> list[str]:
    return _BETWEEN_WORDS.split(path.lower())


def _shapes(path: str) -> set[tuple[str, ...]]:
    """For each name in the path that shows a split, its other words. A format's suffix is no word."""
    folder, _, name = path.rpartition("/")
    if format_by_name(name):
        name = re.sub(r"\.\w+(\.(gz|zst|zstd|xz|bz2))?$", "", name, flags=re.IGNORECASE)
    names = [each for each in (*folder.split("/"), name) if splits_named(each)]
    return {tuple(word for word in _words(each) if word and word not in _SPLIT_OF_WORD) for each in names}
