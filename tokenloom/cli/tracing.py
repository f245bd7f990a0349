"""Commands that follow documents: `explain`, `peek`, `find`, `dropped`, `overlap`, `forget` and `diff`."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenloom import lineage
from tokenloom.cli.options import Json, Ref, StoreOption
from tokenloom.cli.output import print_json, print_table, say
from tokenloom.cli.signals import failure_line, print_signals
from tokenloom.cli.terminal import typed_text
from tokenloom.decoding import decode_file
from tokenloom.errors import SourceError, UsageError
from tokenloom.wording import counted, one_line, visible

if TYPE_CHECKING:
    from tokenloom.lineage.answers import Amount, Diff, DroppedRow, ItemPlace, Place
    from tokenloom.storage.parents import Earlier

_TEXT_SHOWN = 2000
_MATCHES_SHOWN = 50
_NO_SUCH_TEXT = (
    "No document is exactly this text: find needs the whole document, to its last newline.\n"
    'To look for it within documents, run: tokenloom search REF "..."'
)
_Text = Annotated[str | None, typer.Option(help="The document's whole text, exactly.", callback=typed_text)]
_BeforeEdits = Annotated[bool, typer.Option("--before-edits", help="Show each text as it was before its edits too.")]
_Where = Annotated[
    str | None,
    typer.Option(metavar="SQL", help="A condition over signals and kept fields: edu > 0.2.", callback=typed_text),
]
_OrderBy = Annotated[
    str | None,
    typer.Option(metavar="SQL", help="An order over the same: edu DESC, or abs(edu - 0.2).", callback=typed_text),
]
_Hash = Annotated[str | None, typer.Option("--hash", help="The document's hash: 16 hex digits.")]
_File = Annotated[str | None, typer.Option(help="An input file, with --row.")]
_Row = Annotated[int | None, typer.Option(min=0, help="A row of --file, from 0.")]


def explain(
    ref: Annotated[
        str | None, typer.Argument(metavar="REF", help="The version. A mixture's --state needs none.")
    ] = None,
    token: Annotated[int | None, typer.Option(help="A token's position in the split, from 0.")] = None,
    split: Annotated[str, typer.Option(help="train, validation or test, or a part such as train/SOURCE.")] = "train",
    step: Annotated[int | None, typer.Option(help="A training step, from 0.")] = None,
    state: Annotated[
        Path | None, typer.Option(help="A loader's saved state, as JSON, instead of its settings.")
    ] = None,
    seq_len: Annotated[int | None, typer.Option(help="The loader's seq_len.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="The loader's batch_size, on each rank.")] = None,
    world_size: Annotated[int, typer.Option(help="The number of ranks.")] = 1,
    rank: Annotated[int | None, typer.Option(help="Only this rank's rows.")] = None,
    seed: Annotated[int, typer.Option(help="The loader's seed.")] = 0,
    shuffle: Annotated[str, typer.Option(help="The loader's shuffle.")] = "feistel",
    windows: Annotated[str, typer.Option(help="The loader's windows.")] = "shared",
    before_edits: _BeforeEdits = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Trace a token, or a training step's batch, to its documents."""
    unsettled = token is None and state is None and None in (seq_len, batch_size)
    if unsettled or (token is None) == (step is None and state is None):
        raise UsageError("give --token N, or --step K with either --state FILE or --seq-len and --batch-size")
    if ref is None and state is None:
        raise UsageError("name a version")
    if ref is not None and token is not None:
        document = lineage.explain(ref, token, split=split, before_edits=before_edits, store=store)
        if as_json:
            return print_json(document)
        end, text = document["start"] + document["length"], _readable(document["text"])
        more = len(text) - _TEXT_SHOWN
        say(f"source     {document['source']}\nplace      {_where(document)}\nhash       {document['hash']}")
        say(
            f"tokens     {document['start']:,} to {end:,} of {document['split']}"
            + " (cut to fit the budget)" * document["cut"]
        )
        for earlier in document.get("read_from", []):
            say(f"read from  {earlier['ref']}, source {earlier['source']}: {_where(earlier)}")
        page = {name: value for name in ("url", "record") if (value := document.get(name))}
        for name, value in (page | document.get("fields", {})).items():
            say(one_line(f"{name:<10} {value}"))
        if document.get("barred"):
            return say("\nThis document was barred by forget, so its text is not shown.")
        print_signals(document, "signals    ")
        if before_edits:
            say(f"\n{_before_and_after(document.get('before_edits'))}")
        say(f"text from  {document['text_from']}\n\n{text[:_TEXT_SHOWN]}")
        return say(f"\n... and {more:,} more characters, which --json gives") if more > 0 else None
    try:
        saved = json.loads(decode_file(state.read_bytes())) if state else None
    except (OSError, ValueError) as error:
        raise UsageError(f"{state} is not a loader's state as JSON: {error}") from None
    explained = lineage.explain_step(
        ref, step, state=saved, seq_len=seq_len, batch_size=batch_size, world_size=world_size, rank=rank, seed=seed,
        shuffle=shuffle, windows=windows, split=split, store=store,
    )  # fmt: skip
    if as_json:
        return print_json(explained)
    say(f"Step {explained['step']:,} of {explained['ref']}\n")
    rows = [
        [
            row["rank"],
            row["sequence"],
            tokens,
            f"{row['part']}: {d['source']}" if "part" in row else d["source"],
            _where(d.get("read_from", [d])[-1]),
            d["hash"],
            "(barred)" if d.get("barred") else _readable(d["text"])[:60],
        ]
        for row in explained["rows"]
        for d, tokens in zip(row["documents"], row["tokens"], strict=True)
    ]
    return print_table(["rank", "sequence", "tokens", "source", "place", "hash", "start of the document"], rows)


def peek(
    ref: Ref,
    split: Annotated[str, typer.Option(help="train, validation or test.")] = "train",
    source: Annotated[str | None, typer.Option(help="Only this source's documents.")] = None,
    where: _Where = None,
    order_by: _OrderBy = None,
    limit: Annotated[int, typer.Option(min=0, help="How many documents.")] = 3,
    before_edits: _BeforeEdits = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Print documents as a model gets them, with the trained tokens coloured."""
    found = lineage.peek(
        ref,
        split=split,
        source=source,
        where=where,
        order_by=order_by,
        limit=limit,
        before_edits=before_edits,
        store=store,
    )
    if as_json:
        return print_json(found)
    for warning in found["warnings"]:
        say(f"warning: {warning}")
    if where and limit and not found["documents"]:
        return say(f"No document of {split} in {found['ref']} meets the condition.")
    coloured = (sys.stdout.isatty() or os.environ.get("FORCE_COLOR")) and not os.environ.get("NO_COLOR")
    opening, closing = ("\x1b[1;32m", "\x1b[0m") if coloured else ("\u27e6", "\u27e7")
    print(f"Trained tokens are {opening}like this{closing}.")
    for document in found["documents"]:
        trained = sum(each["tokens"] for each in document["stretches"] if each["trained"])
        say(
            one_line(
                f"--- {document['source']}: {_where(document)}: {trained:,} of {document['length']:,} tokens trained"
            )
        )
        if document.get("fields"):
            say(one_line(f"fields: {_fields(document)}"))
        print_signals(document, "signals: ", f"{where} {order_by}")
        if before_edits:
            say(_before_and_after(document.get("before_edits")))
        texts = [(visible(each["text"]), each["trained"]) for each in document["stretches"]]
        print("".join(f"{opening}{text}{closing}" if is_trained else text for text, is_trained in texts))
    return None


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
        rows = [[m["ref"], m["split"], m["start"], m["length"], m["source"], _where(m), m["hash"]] for m in matches]
        if any("fields" in each for each in matches):
            header, rows = [*header, "fields"], [[*row, _fields(m)] for row, m in zip(rows, matches, strict=True)]
        print_table(header, rows)
    elif "joined" not in found:
        say(_NO_SUCH_TEXT if text and not found["dropped"] else "No version holds it.")
    for first in found.get("joined", []):
        say(f"{first['ref']} joined rows, so this one may be in the document that starts at {one_line(_where(first))}.")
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
    where: _Where = None,
    order_by: _OrderBy = None,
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
    say(one_line(f"{row['reason']}  {row['source']}: {_where(row)}"))
    if failed := row.get("failed"):
        say(one_line(f"  {failure_line(failed)}"))
    if match := row.get("matches"):
        say(one_line(f"  matches {match.get('ref', match['source'])}: {_where(match)}"))
    if row.get("fields"):
        say(one_line(f"  {_fields(row)}"))
    if row.get("barred"):
        say("  it was barred by forget, so its text is not shown")
    if "fault" in row:
        say(one_line(f"  it {row['fault']}"))
    if text := _readable(row.get("text") or ""):
        say(f"  | {one_line(text[:200])}" + "..." * (len(text) > 200))
    print_signals(row, "  signals: ", sql)


def _readable(text: str) -> str:
    """A conversation's text is its messages as JSON."""
    from tokenloom.sources.conversations import is_conversation

    if not (text.startswith('[{"role":') and is_conversation(text)):
        return text
    return "\n\n".join(
        f"{each.get('role')}: {each.get('content') or each.get('tool_calls')}" for each in json.loads(text)
    )


def _fields(place: "Place | DroppedRow") -> str:
    return ", ".join(f"{name}: {value}" for name, value in place.get("fields", {}).items())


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
        rows = [[_where(m["item"]), m["split"], m["source"], _where(m), m["hash"]] for m in matches[:_MATCHES_SHOWN]]
        print_table(["item", "split", "source", "place", "hash"], rows)
    more = len(matches) - _MATCHES_SHOWN
    return say(f"\n... and {more:,} more, which --json gives") if more > 0 else None


_BARRED_SHOWN = 50
_BARS_TAKE = {
    "words": "The bar takes every document that holds most of the text, whatever its case, spacing or surroundings.",
    "hash": (
        "The bar goes by the hash alone, since the text has fewer than 13 words, only repeats a few, or is not known. "
        "It takes no edited copy, and no document that only contains the text."
    ),
}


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
            say(f"  {one_line(_where(each))}")
        if documents[_BARRED_SHOWN:]:
            say(f"  ... and {len(documents) - _BARRED_SHOWN:,} more, which --json gives")
    if not result["to_remove"]:
        return say("Nothing in the store holds it.")
    say("\nThese still hold it:\n  " + "\n  ".join([*result["versions"], *result["intermediates"]]))
    say("\nTo remove them, build the recipes again, and then run:\n  " + "\n  ".join(result["to_remove"]))
    return say("\nInput files, exports and the nodes' caches are yours to clear.")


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


def _before_and_after(text: str | None) -> str:
    shown = (
        "(it was forgotten, or neither the store nor its file has it any more)"
        if text is None
        else _readable(text)[:_TEXT_SHOWN]
    )
    return f"Before its edits:\n{shown}\n\nAfter them:"


def _where(place: "ItemPlace | Earlier") -> str:
    return f"{place['file']} row {place['row']}" + (f" (line {place['line']})" if place["line"] else "")


def _amount(amount: "Amount") -> str:
    return f"{amount['documents']:,} ({amount['tokens']:,})"


def _brief(value: object) -> object:
    return f"a source at {', '.join(value['path'])}" if isinstance(value, dict) and "path" in value else value
