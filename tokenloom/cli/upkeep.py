"""Commands that change which versions a store keeps."""

from typing import Annotated

import typer

from tokenloom import lineage
from tokenloom.cli.options import Json, Ref, StoreOption
from tokenloom.cli.output import print_json, print_table, say
from tokenloom.wording import short_bytes


def tag(
    ref: Ref, name: Annotated[str, typer.Argument(metavar="TAG")], store: StoreOption = None, as_json: Json = False
) -> None:
    """Name a version. A tag that is on another version moves."""
    tagged = lineage.tag(ref, name, store=store)
    if as_json:
        return print_json({"ref": tagged, "tag": name})
    return say(f"{tagged.partition('@')[0]}@{name} is now {tagged}")


def rm(ref: Ref, store: StoreOption = None, as_json: Json = False) -> None:
    """Remove a version. Its number is never used again."""
    removed = lineage.remove(ref, store=store)
    return (
        print_json({"ref": removed}) if as_json else say(f"Removed {removed}. To free its space: tokenloom gc --delete")
    )


def gc(
    delete: Annotated[
        bool, typer.Option("--delete", help="Really delete. Without it, only say what would go.")
    ] = False,
    keep_last: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep only each name's last N versions, and tagged ones.")
    ] = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Free the space that no kept version or running build needs."""
    found = lineage.gc(keep_last=keep_last, delete=delete, store=store)
    if as_json:
        return print_json(found)
    if found["versions"]:
        say(f"{'Removed' if delete else 'Would remove'} {', '.join(found['versions'])}")
    if found["files"]:
        print_table(["step", "size"], [[step, short_bytes(size)] for step, size in found["bytes_by_step"].items()])
    amount = f"{short_bytes(found['bytes'])} in {found['files']:,} files of {found['artifacts']:,} artifacts"
    say(f"{'Freed' if delete else 'Would free'} {amount}; {short_bytes(found['kept_bytes'])} stays.")
    return None if delete else say("This was a dry run. Add --delete to do it.")
