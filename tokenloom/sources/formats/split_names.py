"""What the names of files, or of an archive's members, say about their splits."""

import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from tokenloom.recipe.formats import CODE, NOTES
from tokenloom.sources.formats import format_by_name

_SPLITS = {  # the datasets library's words, and a few more
    "train": ("train", "training", "trainset"),
    "validation": ("validation", "valid", "dev", "val", "devset", "valset", "heldout", "holdout"),
    "test": ("test", "testing", "eval", "evaluation", "testset", "devtest"),
}
_SPLIT_OF_WORD = {word: split for split, words in _SPLITS.items() for word in words}
_BETWEEN_WORDS = re.compile(r"[-._ /=0-9*?{},]+")


class Mixed(NamedTuple):
    """Paths that would be read together. Where none is for training, none is held out or doubtful."""

    training: list[str]  # named for training or, if none is, for no split
    held_out: list[str]  # whose names can only mean another split
    doubtful: list[str]  # whose names may be titles


def splits_named(path: str) -> set[str]:
    """The splits that a path, or a pattern for paths, has a word for."""
    return {_SPLIT_OF_WORD[word] for word in _words(path) if word in _SPLIT_OF_WORD}


def splits_of(path: str) -> set[str]:
    """The splits of the last name in the path that shows any, as in `train/test.jsonl`. Code has none."""
    if path.rpartition(".")[2] in CODE | NOTES or not splits_named(path):
        return set()
    return next(filter(None, map(splits_named, reversed(path.split("/")))))


def split_word(path: str) -> str:
    """The last word of the path that names a split, as it is written there."""
    return [word for word in _BETWEEN_WORDS.split(path) if word.lower() in _SPLIT_OF_WORD][-1]


def by_split(paths: Iterable[str]) -> Mixed:
    """Sort paths by what their names show.

    A text file's name is often a title, as in `blood-test.txt`. So it is held out only if it, or a folder above it,
    has no other word, or the same other words as a training one.
    """
    paths = list(paths)
    if by_folder := _by_top_folder(paths):
        return by_folder
    training, others, unnamed = list[str](), list[str](), list[str]()
    for path in paths:
        splits = splits_of(path)
        (training if "train" in splits else others if splits else unnamed).append(path)
    if not training:
        return _beside_unnamed(unnamed, others)
    shapes = {(), *(shape for path in training for shape in _shapes(path))}
    titles = {path for path in others if _may_be_title(path) and not shapes & _shapes(path)}
    return Mixed(training, [path for path in others if path not in titles], sorted(titles))


def _by_top_folder(paths: list[str]) -> Mixed | None:
    """Where there is nothing but `train/` and its like, even code and notes lie in splits."""
    splits = [_SPLIT_OF_WORD.get(path.partition("/")[0].lower()) for path in paths]
    if not all(splits) or "train" not in splits or len(set(splits)) == 1:
        return None
    training = [path for path, split in zip(paths, splits, strict=True) if split == "train"]
    others = [path for path, split in zip(paths, splits, strict=True) if split != "train"]
    return Mixed(training, others, [])


def _beside_unnamed(unnamed: list[str], others: list[str]) -> Mixed:
    """With no training split to go by, a file of one document is judged by its topmost name alone.

    `paper/evaluation.tex` is a chapter, and among many JSON files that are named by id, some id will hold `dev`.
    """
    if not (unnamed and others) or any(path.rpartition(".")[2] in CODE for path in unnamed):  # a repository has tests
        return Mixed(unnamed, [], [])
    depth = len(posixpath.commonprefix([path.split("/")[:-1] for path in unnamed + others]))

    def top(path: str) -> str:
        return path.split("/")[depth]

    shapes = {(), *(_other_words(_stem(name)) for name in set(map(top, unnamed)))}

    def is_held_out(path: str) -> bool:
        may_be_one_document = _may_be_title(path) or format_by_name(path) == "json"
        return not may_be_one_document or bool(shapes & _shapes(top(path)))

    return Mixed(unnamed, list(filter(is_held_out, others)), [])


def _may_be_title(path: str) -> bool:
    return format_by_name(path) in ("text", None)


def _words(path: str) -> list[str]:
    return _BETWEEN_WORDS.split(path.lower())


def _shapes(path: str) -> set[tuple[str, ...]]:
    """For each name in the path that shows a split, its other words."""
    *folders, name = path.split("/")
    return {_other_words(each) for each in (*folders, _stem(name)) if splits_named(each)}


def _other_words(name: str) -> tuple[str, ...]:
    return tuple(word for word in _words(name) if word and word not in _SPLIT_OF_WORD)


def _stem(name: str) -> str:
    """A name without its format's suffix."""
    if not format_by_name(name):
        return name
    return re.sub(r"\.\w+(\.(gz|zst|zstd|xz|bz2))?$", "", name, flags=re.IGNORECASE)
