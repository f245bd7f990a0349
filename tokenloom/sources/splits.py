"""Keeps a training source from reading files that their names show to be held out."""

from collections.abc import Collection

from tokenloom.errors import SourceError
from tokenloom.recipe.model import Source
from tokenloom.sources.formats.split_names import by_split, splits_named
from tokenloom.sources.inputs import InputFile


def check_split(source: Source, files: list[InputFile]) -> None:
    """Refuse a `split` that chooses nothing among these files.

    Only a save_to_disk folder has splits to choose from. Elsewhere a split that is set must fit every file.
    """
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
    """The files of a validation or test split, if there are others to train on."""
    paths = set(by_split(file.below for file in files).held_out)
    return [file for file in files if file.below in paths]


def check_held_out(files: list[InputFile], asked_for: Collection[str], key: str) -> list[str]:
    """Refuse held-out files, and give a warning of any whose name only may show a split.

    `asked_for` has the URLs of the files whose split the recipe spells out, under `key`.
    """
    training, held, doubtful = by_split(file.below for file in files)
    unasked = {file.below for file in files if file.url not in asked_for}
    if held := [path for path in held if path in unasked]:
        raise SourceError(
            f"it would train on both {training[0]} and {held[0]}, whose names show different splits: "
            f"name only the training files in {key}, and give the others to a source with validation_only: true. "
            f"To train on both, name each in {key}"
        )
    if others := [path for path in doubtful if path in unasked]:
        return [f"it reads both {training[0]} and {others[0]}: if these are splits, name one's files in {key}"]
    return []
