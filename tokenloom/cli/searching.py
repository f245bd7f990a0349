"""The `search` command."""

from typing import Annotated

import typer

from tokenloom import lineage
from tokenloom.cli.documents import place_line
from tokenloom.cli.options import Json, Ref, StoreOption
from tokenloom.cli.output import print_json, say
from tokenloom.cli.terminal import typed_text
from tokenloom.wording import counted, one_line

_LISTED, _LISTED_AS_JSON = 20, 10_000


def search(
    ref: Ref,
    phrase: Annotated[str, typer.Argument(metavar="PHRASE", help="The text to look for.", callback=typed_text)],
    ignore_case: Annotated[
        bool,
        typer.Option("--ignore-case", help="Compare whole words, without case, accents, punctuation or spacing."),
    ] = False,
    split: Annotated[str | None, typer.Option(help="Only train, validation or test.")] = None,
    source: Annotated[str | None, typer.Option(help="Only this source's documents.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, help="How many to list; all are counted. Default: 20, or 10,000 with --json.")
    ] = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Count and list every occurrence of a phrase in a version."""
    if limit is None:
        limit = _LISTED_AS_JSON if as_json else _LISTED
    found = lineage.search(ref, phrase, ignore_case=ignore_case, split=split, source=source, limit=limit, store=store)
    if as_json:
        return print_json(found)

    where = found["ref"] + (f" ({', '.join(filter(None, [split, source]))})" if split or source else "")
    if found["count"]:
        by_split = ", ".join(f"{count:,} in {name}" for name, count in found["counts"].items())
        say(f"{where} has {counted(found['count'], 'occurrence')}: {by_split}.")
    else:
        hint = "" if ignore_case else " Case, punctuation and spacing count, unless you add --ignore-case."
        say(f"{where} has no occurrence.{hint}")
    if found["barred"]:
        say(f"The search passed over {counted(found['barred'], 'barred document')}.")
    for match in found["matches"]:
        say()
        say(one_line(f"{match['split']} token {match['start']}  {match['source']}: {place_line(match)}"))
        say(one_line(f"  | {match['snippet']}"))
    more = found["count"] - len(found["matches"])
    return say(f"\n... and {more:,} more, which a higher --limit gives") if more and limit else None
