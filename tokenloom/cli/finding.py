"""Commands that look for a document, kept or dropped, and bar it: `find`, `dropped` and `forget`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tokenloom import lineage
from tokenloom.cli.documents import fields_line, place_line, readable
from tokenloom.cli.options import Json, OrderBy, Ref, StoreOption, Where
from tokenloom.cli.output import print_json, print_table, say
from tokenloom.cli.signals import failure_line, print_signals
from tokenloom.cli.terminal import typed_text
from tokenloom.wording import one_line

if TYPE_CHECKING:
    from tokenloom.lineage.answers import DroppedRow

_NO_SUCH_TEXT = (
    "No document is exactly this text: find needs the whole document, to its last newline.\n"
    'To look for it within documents, run: tokenloom search REF "..."'
)
_BARRED_SHOWN = 50
_BARS_TAKE = {
    "words": "The bar takes every document that holds most of the text, whatever its case, spacing or surroundings.",
    "hash": (
        "The bar goes by the hash alone, since the text has fewer than 13 words, only repeats a few, or is not known. "
        "It takes no edited copy, and no document that only contains the text."
    ),
}
_Text = Annotated[str | None, typer.Option(help="The document's whole text, exactly.", callback=typed_text)]
_Hash = Annotated[str | None, typer.Option("--hash", help="The document's hash: 16 hex digits.")]
_File = Annotated[str | None, typer.Option(help="An input file, with --row.")]
_Row = Annotated[int | None, typer.Option(min=0, help="A row of --file, from 0.")]


def find(
    text: _Text = None,
    digest: _Hash = None,
    file: _File = None,
    row: _Row = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """List every version, split and position that holds a document."""
    found = lineage.find(text=text, hash=digest, file=file, row=row, store=store)
    if as_json:
        return print_json(found)
    if matches := found["matches"]:
        header = ["ref", "split", "start", "tokens", "source", "place", "hash"]
        rows = [[m["ref"], m["split"], m["start"], m["length"], m["source"], place_line(m), m["hash"]] for m in matches]
        if any("fields" in each for each in matches):
            header, rows = [*header, "fields"], [[*row, fields_line(m)] for row, m in zip(rows, matches, strict=True)]
        print_table(header, rows)
    elif "joined" not in found:
        say(_NO_SUCH_TEXT if text and not found["dropped"] else "No version holds it.")
    for first in found.get("joined", []):
        start = one_line(place_line(first))
        say(f"{first['ref']} joined rows, so this one may be in the document that starts at {start}.")
    for each in found["dropped"]:
        say(f"\n{each['ref']} read it, and dropped it.")
        _print_drop(each)
    return None


def dropped(
    ref: Ref,
    source: Annotated[str | None, typer.Option(help="Only this source's rows.")] = None,
    reason: Annotated[
        str | None, typer.Option(help="Only this reason, or those under it, such as quality:gopher.")
    ] = None,
    where: Where = None,
    order_by: OrderBy = None,
    limit: Annotated[int, typer.Option(min=0, help="How many to list, shared among the reasons.")] = 20,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """List rows that a version's build read and left out, and why."""
    found = lineage.dropped(ref, source=source, reason=reason, where=where, order_by=order_by, limit=limit, store=store)
    if as_json:
        return print_json(found)
    for warning in found["warnings"]:
        say(f"warning: {warning}")
    if not found["counts"]:
        return say(f"{found['ref']} dropped no {'such ' * bool(source or reason or where)}row.")
    print_table(["reason", "rows"], found["counts"].items())
    by_reason = sorted(found["documents"], key=lambda each: list(found["counts"]).index(each["reason"]))
    for each in found["documents"] if order_by else by_reason:
        say()
        _print_drop(each, f"{where} {order_by}")
    return None


def _print_drop(row: "DroppedRow", sql: str = "") -> None:
    say(one_line(f"{row['reason']}  {row['source']}: {place_line(row)}"))
    if failed := row.get("failed"):
        say(one_line(f"  {failure_line(failed)}"))
    if match := row.get("matches"):
        say(one_line(f"  matches {match.get('ref', match['source'])}: {place_line(match)}"))
    if row.get("fields"):
        say(one_line(f"  {fields_line(row)}"))
    if row.get("barred"):
        say("  it was barred by forget, so its text is not shown")
    if "fault" in row:
        say(one_line(f"  it {row['fault']}"))
    if text := readable(row.get("text") or ""):
        say(f"  | {one_line(text[:200])}" + "..." * (len(text) > 200))
    print_signals(row, "  signals: ", sql)


def forget(
    text: _Text = None,
    digest: _Hash = None,
    file: _File = None,
    row: _Row = None,
    reason: Annotated[str, typer.Option(help="A note to keep with the record.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what holds it, and bar nothing.")] = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Bar a text from all later builds, for good."""
    result = lineage.forget(text=text, hash=digest, file=file, row=row, reason=reason, dry_run=dry_run, store=store)
    if as_json:
        return print_json(result)
    say(
        f"Would bar {result['hash']}. This was a dry run."
        if dry_run
        else f"Barred {result['hash']}. Later builds leave it out."
    )
    say(_BARS_TAKE[result["by"]])
    if documents := result["documents"]:
        say(f"\nOf the rows that versions have read, it takes {len(documents):,}:")
        for each in documents[:_BARRED_SHOWN]:
            say(f"  {one_line(place_line(each))}")
        if documents[_BARRED_SHOWN:]:
            say(f"  ... and {len(documents) - _BARRED_SHOWN:,} more, which --json gives")
    if not result["to_remove"]:
        return say("Nothing in the store holds it.")
    say("\nThese still hold it:\n  " + "\n  ".join([*result["versions"], *result["intermediates"]]))
    say("\nTo remove them, build the recipes again, and then run:\n  " + "\n  ".join(result["to_remove"]))
    return say("\nInput files, exports and the nodes' caches are yours to clear.")
