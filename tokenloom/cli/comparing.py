"""Commands that compare a version with a benchmark or with another version: `overlap` and `diff`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tokenloom import lineage
from tokenloom.cli.documents import place_line
from tokenloom.cli.options import Json, Ref, StoreOption
from tokenloom.cli.output import print_json, print_table, say
from tokenloom.errors import SourceError
from tokenloom.wording import counted

if TYPE_CHECKING:
    from tokenloom.lineage.answers import Amount, Diff

_MATCHES_SHOWN = 50


def overlap(
    ref: Ref,
    path: Annotated[str, typer.Argument(metavar="PATH", help="The benchmark: a file, folder, glob or URL.")],
    text_field: Annotated[str, typer.Option(help="The field that holds an item's text.")] = "text",
    ngram: Annotated[int, typer.Option(help="How many words in a row count as an overlap.")] = 13,
    config: Annotated[str | None, typer.Option(help="A hub data set's config.")] = None,
    split: Annotated[str | None, typer.Option(help="A hub data set's split. Default: test.")] = None,
    split_on: Annotated[
        str | None, typer.Option(help="What one item is in a text file: line, blank_line or file.")
    ] = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Audit a version: which of a benchmark's items do its documents overlap?"""
    try:
        found = lineage.overlap(
            ref, path, text_field=text_field, ngram=ngram, config=config, split=split, split_on=split_on, store=store
        )
    except SourceError as error:  # which names a recipe's keys
        message = str(error).replace("set split_on", "set --split-on").replace("set text_field", "set --text-field")
        raise type(error)(message) from None
    if as_json:
        return print_json(found)
    say(f"{found['ref']} overlaps {found['items_found']:,} of {counted(found['items'], 'item')}.")
    if found["items_unchecked"]:
        say(f"{found['items_unchecked']:,} of the items have fewer than five words, and are unchecked.")
    for warning in found["warnings"]:
        say(f"warning: {warning}")
    if matches := found["matches"]:
        say()
        rows = [
            [place_line(m["item"]), m["split"], m["source"], place_line(m), m["hash"]] for m in matches[:_MATCHES_SHOWN]
        ]
        print_table(["item", "split", "source", "place", "hash"], rows)
    more = len(matches) - _MATCHES_SHOWN
    return say(f"\n... and {more:,} more, which --json gives") if more > 0 else None


def diff(
    a: Annotated[str, typer.Argument(metavar="A")],
    b: Annotated[str, typer.Argument(metavar="B")],
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Compare two versions: recipes, tokenizers and documents."""
    found = lineage.diff(a, b, store=store)
    if as_json:
        return print_json(found)
    say(f"{found['a']} -> {found['b']}" + ": the same content" * found["same_content"] + "\n")
    changes = [[change["key"], change["a"], change["b"]] for change in found["recipe"]]
    changes += [[f"tokenizer ({change['key']})", change["a"], change["b"]] for change in found["tokenizer"]]
    if changes:
        print_table(["changed", found["a"], found["b"]], [[_brief(value) for value in row] for row in changes])
        say()
    rows = [
        [s["split"], s["name"], _amount(s["added"]), _amount(s["removed"]), _amount(s["shared"])]
        for s in found["sources"]
    ]
    print_table(["split", "source", "added: documents (tokens)", "removed", "shared"], rows)
    say()
    if found["trained"]:
        print_table(["trained tokens", found["a"], found["b"]], [[c["key"], c["a"], c["b"]] for c in found["trained"]])
        say()
    if found["dropped"]:
        print_table(
            ["dropped", found["a"], found["b"]], [[c["key"], c["a"] or 0, c["b"] or 0] for c in found["dropped"]]
        )
        say()
    return _print_leaks(found)


def _print_leaks(found: "Diff") -> None:
    for leak in found["leaks"]:
        count, some = leak["documents"], ", ".join(leak["hashes"][:3])
        say(f"{leak['trained_in']} trained on {count:,} documents that {leak['held_out_in']} holds out: {some}")
    if not found["leaks"]:
        say("Neither trained on the exact text of a document that the other holds out.")

    for near in found["near_leaks"] or []:
        documents = counted(near["documents"], "document")
        pairs = zip(near["hashes"][:3], near["matches"], strict=False)
        some = ", ".join(f"{held} (like {trained})" for held, trained in pairs)
        say(f"{near['trained_in']} trained on near-copies of {documents} that {near['held_out_in']} holds out: {some}")
    if found["near_leaks"] is None:
        say(
            f"Could not look for near-copies: there are no sketches of {' or '.join(found['without_sketches'])}. "
            "A version has them if this release built it with near_dedupe."
        )
    elif not found["near_leaks"]:
        say("Neither trained on a near-copy of a document that the other holds out.")


def _amount(amount: "Amount") -> str:
    return f"{amount['documents']:,} ({amount['tokens']:,})"


def _brief(value: object) -> object:
    return f"a source at {', '.join(value['path'])}" if isinstance(value, dict) and "path" in value else value
