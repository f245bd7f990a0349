"""The command that writes a version out for other tools."""

from typing import Annotated

import typer

from tokenloom import exports
from tokenloom.cli.options import Json, Ref, StoreOption
from tokenloom.cli.output import print_json, print_table, say


def export(
    ref: Ref,
    out: Annotated[str, typer.Argument(metavar="OUT", help="A new or empty folder, or a URL such as s3://bucket/x.")],
    format: Annotated[str, typer.Option("--format", metavar="FORMAT", help=f"One of {', '.join(exports.FORMATS)}.")],
    drop_masks: Annotated[bool, typer.Option("--drop-masks", help="Leave the loss masks out.")] = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Write a version in the format that another trainer reads."""
    result = exports.export(ref, out, format, store=store, drop_masks=drop_masks)
    if as_json:
        print_json(result)
        return
    say(f"Exported {result['ref']} to {result['out']} as {format}")
    print_table(
        ["split", "tokens", "documents", "files"],
        (
            [name, split["tokens"], split["documents"], ", ".join(split["files"]) or "none: the split is empty"]
            for name, split in result["splits"].items()
        ),
    )
