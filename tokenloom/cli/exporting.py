"""The command that writes a version out for other tools."""

from typing import Annotated

import typer

from tokenloom import exports
from tokenloom.cli.options import Json, Ref, StoreOption
from tokenloom.cli.output import print_json, print_table, say

_LISTED_FILES = 4


def export(
    ref: Ref,
    out: Annotated[str, typer.Argument(metavar="OUT", help="A new or empty folder, or a URL such as s3://bucket/x.")],
    format: Annotated[str, typer.Option("--format", metavar="FORMAT", help=f"One of {', '.join(exports.FORMATS)}.")],
    drop_masks: Annotated[bool, typer.Option("--drop-masks", help="Leave the loss masks out.")] = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Write a version's ids in the format that another trainer reads, or its documents as text."""
    result = exports.export(ref, out, format, store=store, drop_masks=drop_masks)
    if as_json:
        print_json(result)
        return
    say(f"Exported {result['ref']} to {result['out']} as {format}")
    splits = result["splits"]
    if "configs" not in result:
        rows = ([name, split["tokens"], split["documents"], _listed(split["files"])] for name, split in splits.items())
        print_table(["split", "tokens", "documents", "files"], rows)
        return
    print_table(
        ["split", "documents", "repeats left out", "barred left out", "files"],
        (
            [name, split["documents"], split["repeats"], split["barred"], _listed(split["files"])]
            for name, split in splits.items()
        ),
    )
    if len(result["configs"]) > 1:
        say(f"It has several kinds of row. Give a trainer one of these configs: {', '.join(result['configs'][1:])}")


def _listed(files: list[str]) -> str:
    if not files:
        return "none: the split is empty"
    listed = ", ".join(files[:_LISTED_FILES])
    further = len(files) - _LISTED_FILES
    return f"{listed} and {further:,} more" if further > 0 else listed
