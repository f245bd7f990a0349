"""Commands on published versions: looking at them, keeping them, and bringing them to a trainer."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from tokenloom import lineage
from tokenloom.cli.options import Json, Ref, StoreOption
from tokenloom.cli.output import print_facts, print_json, print_table, say
from tokenloom.cli.stopping import stoppable
from tokenloom.errors import UsageError
from tokenloom.wording import counted, one_line, short_bytes

if TYPE_CHECKING:
    from tokenloom.lineage.answers import Card
    from tokenloom.storage.layout import Counts

_QUOTE_SHOWN = 200  # characters, since a card may have many thresholds


class _Listed(TypedDict):
    ref: str
    fingerprint: str
    dtype: str
    splits: Mapping[str, "Counts"]
    created: str
    tags: list[str]


def ls(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Only this dataset.")] = "",
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """List the versions in the store."""
    from tokenloom.storage.store import Store
    from tokenloom.storage.versions import histories, known_history, read_versions, tags_of

    opened = Store.open(store)
    listed: list[_Listed] = []
    for history in [known_history(opened, name)] if name else histories(opened).values():
        tags = tags_of(opened, history)
        for version in read_versions(opened, history.name, history.kept):
            own = [tag for tag, number in tags.items() if number == version.number]
            listed.append(
                _Listed(
                    ref=version.ref,
                    fingerprint=version.fingerprint,
                    dtype=version.dtype,
                    splits=version.splits,
                    created=version.created,
                    tags=own,
                )
            )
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
    samples: Annotated[int, typer.Option(min=0, help="How many documents to quote. 0 quotes none at all.")] = 6,
    quote_dropped: Annotated[
        bool, typer.Option(help="Quote dropped documents at the thresholds. Turn it off for a card that you publish.")
    ] = True,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Show a version's data card: mixture, drops, lengths, samples."""
    from tokenloom.lineage.card_forms import card_markdown, card_page

    if as_json and markdown:
        raise UsageError("give --json or --markdown, not both")
    card = lineage.card(ref, samples=samples, quote_dropped=quote_dropped, store=store)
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


def _print_card(card: "Card") -> None:
    from tokenloom.lineage import card_forms

    say(f"{card['ref']}\n")
    print_table(*card_forms.mixture_table(card))
    say()
    print_facts(card_forms.facts(card))
    if card["signals"]:
        say()
        print_table(*card_forms.signals_table(card))
    if (deciles := card_forms.deciles_table(card))[1]:
        say("\nDeciles")
        print_table(*deciles)
    for title, quotes in card_forms.threshold_quotes(card):
        say(f"\n{one_line(title)}")
        for caption, text in quotes:
            say(f"  {one_line(caption)}\n  │ {one_line(text[:_QUOTE_SHOWN])}" + "…" * (len(text) > _QUOTE_SHOWN))
    if card["dropped"]:
        say("\nDropped rows")
        print_table(*card_forms.dropped_table(card))
    say("\nDocument lengths, in tokens")
    print_table(*card_forms.lengths_table(card))
    bins = card["lengths"]["histogram"]
    most = max((each["documents"] for each in bins), default=1)
    say()
    print_table(
        ["from", "to", "documents", ""],
        [[each["from"], each["to"], each["documents"], "█" * -(-40 * each["documents"] // most)] for each in bins],
    )
    for sample in card["samples"]:
        say(f"\n{one_line(card_forms.caption(sample))}")
        say("  │ " + card_forms.excerpt(sample).replace("\n", "\n  │ "))


def verify(ref: Ref, store: StoreOption = None, as_json: Json = False) -> None:
    """Check a version's every byte, its holdout and its freshness."""
    report = lineage.verify(ref, store=store)
    if as_json:
        print_json(report)
    elif report["ok"]:
        say(f"{report['ref']} is sound: {report['files']:,} files, {short_bytes(report['bytes'])}")
    else:
        say("\n".join(report["problems"]))
        say(f"{report['ref']} failed. Delete any damaged file, and build the version's recipe again.")
    raise typer.Exit(0 if report["ok"] else 1)


def tag(
    ref: Ref, name: Annotated[str, typer.Argument(metavar="TAG")], store: StoreOption = None, as_json: Json = False
) -> None:
    """Name a version. A tag that is on another version moves."""
    tagged = lineage.tag(ref, name, store=store)
    if as_json:
        return print_json({"ref": tagged, "tag": name})
    return say(f"{tagged.partition('@')[0]}@{name} is now {tagged}")


def untag(
    ref: Annotated[str, typer.Argument(metavar="NAME@TAG")], store: StoreOption = None, as_json: Json = False
) -> None:
    """Take a tag off. Its version stays."""
    version = lineage.untag(ref, store=store)
    return print_json({"ref": version, "tag": ref.partition("@")[2]}) if as_json else say(f"Took {ref} off {version}")


def rm(ref: Ref, store: StoreOption = None, as_json: Json = False) -> None:
    """Remove a version, and its tags. Its number is never used again."""
    removed = lineage.remove(ref, store=store)
    return (
        print_json({"ref": removed}) if as_json else say(f"Removed {removed}. To free its space: tokenloom gc --delete")
    )


def copy(
    ref: Ref,
    to_store: Annotated[str, typer.Argument(metavar="TO_STORE", help="A folder or URL.")],
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Publish a version in another store, with its lineage, and verify it."""
    with stoppable("Stopped. Run the same command to go on."):
        copied = lineage.copy(ref, to_store, store=store)
    if as_json:
        return print_json(copied)
    sent = f"{counted(copied['files'], 'file')}, {short_bytes(copied['bytes'])}"
    renamed = f", where it is {copied['ref']}" * (copied["ref"] != copied["source_ref"])
    say(f"{copied['source_ref']} {'is now' if copied['published'] else 'was already'} in {copied['store']}{renamed}")
    if bars := copied["barred"]:
        say(f"Its build read {counted(len(bars), 'forgotten document')}, now barred there too: {', '.join(bars[:5])}")
    return say(f"Sent {sent}, and verified it.")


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


def pull(
    ref: Ref,
    release: Annotated[bool, typer.Option("--release", help="Let a pulled version be evicted again.")] = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Copy a version to this node, so that it loads without the store."""
    from tokenloom.storage import node
    from tokenloom.storage.store import Store

    result = node.release(Store(store), ref) if release else node.pull(Store.open(store), ref)
    if as_json:
        print_json(result)
    elif release:
        say(f"Released {result['ref']}")
    else:
        say(f"Pulled {result['ref']} into {result['cache']}: {result['files']:,} files, {short_bytes(result['bytes'])}")
