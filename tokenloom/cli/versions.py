"""Commands on published versions."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tokenloom import lineage
from tokenloom.cli.options import Json, Ref, StoreOption
from tokenloom.cli.output import print_facts, print_json, print_table, say
from tokenloom.errors import UsageError
from tokenloom.lineage import wording
from tokenloom.lineage.answers import Card
from tokenloom.wording import one_line


def ls(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Only this dataset.")] = "",
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """List the versions in the store."""
    from tokenloom.storage.store import Store
    from tokenloom.storage.versions import histories, known_history, read_versions, tags_of

    opened = Store.open(store)
    listed: list[dict[str, Any]] = []
    for history in [known_history(opened, name)] if name else histories(opened).values():
        tags = tags_of(opened, history)
        for version in read_versions(opened, history.name, history.kept):
            fields = {key: getattr(version, key) for key in ("ref", "fingerprint", "dtype", "splits", "created")}
            listed.append(fields | {"tags": [tag for tag, number in tags.items() if number == version.number]})
    if as_json:
        return print_json({"store": opened.files.describe(), "versions": listed})
    if not listed:
        return say(f"No versions in {opened.files.describe()}. Try: tokenloom build demo")
    rows = [
        [
            version["ref"],
            *(version["splits"][split]["tokens"] for split in ("train", "validation")),
            version["fingerprint"][:12],
            version["created"][:16].replace("T", " "),
            ", ".join(version["tags"]),
        ]
        for version in listed
    ]
    return print_table(["ref", "train tokens", "validation tokens", "fingerprint", "created (UTC)", "tags"], rows)


def show(
    ref: Ref,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the card as one HTML page.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the card as Markdown.")] = False,
    samples: Annotated[int, typer.Option(min=0, help="How many documents to quote.")] = 6,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Show a version's data card: mixture, drops, lengths, samples."""
    from tokenloom.lineage.card_markdown import card_markdown
    from tokenloom.lineage.card_page import card_page

    if as_json and markdown:
        raise UsageError("give --json or --markdown, not both")
    card = lineage.card(ref, samples=samples, store=store)
    if html:
        page = card_page(card, lineage.upstream(card["ref"], store=store))
        try:
            html.write_text(page, encoding="utf-8")
        except OSError as error:
            raise UsageError(
                f"cannot write {html} ({error.strerror}): give --html a file in a writable folder"
            ) from None
    if as_json:
        print_json(card)
    elif markdown:
        say(card_markdown(card).rstrip())
    elif html:
        say(f"Wrote the card of {card['ref']} to {html}")
    else:
        _print_card(card)


def _print_card(card: Card) -> None:
    say(f"{card['ref']}\n")
    print_table(*wording.mixture_table(card))
    say()
    print_facts(wording.facts(card))
    if card["dropped"]:
        say("\nDropped rows")
        print_table(*wording.dropped_table(card))
    say("\nDocument lengths, in tokens")
    print_table(*wording.lengths_table(card))
    bins = card["lengths"]["histogram"]
    most = max((each["documents"] for each in bins), default=1)
    say()
    print_table(
        ["from", "to", "documents", ""],
        [[each["from"], each["to"], each["documents"], "█" * -(-40 * each["documents"] // most)] for each in bins],
    )
    for sample in card["samples"]:
        say(f"\n{one_line(wording.caption(sample))}")
        say("  │ " + wording.excerpt(sample).replace("\n", "\n  │ "))


def verify(ref: Ref, store: StoreOption = None, as_json: Json = False) -> None:
    """Check a version's every byte, its holdout and its freshness."""
    from tokenloom.wording import short_bytes

    report = lineage.verify(ref, store=store)
    if as_json:
        print_json(report)
    elif report["ok"]:
        say(f"{report['ref']} is sound: {report['files']:,} files, {short_bytes(report['bytes'])}")
    else:
        say("\n".join(report["problems"]))
        say(f"{report['ref']} failed. To mend a damaged file, delete it and build the version's recipe again.")
    raise typer.Exit(0 if report["ok"] else 1)
