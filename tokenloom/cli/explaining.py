"""Commands that show what a model is trained on: `explain` and `peek`."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenloom import lineage
from tokenloom.cli.documents import fields_line, place_line, readable
from tokenloom.cli.options import Json, OrderBy, Ref, StoreOption, Where
from tokenloom.cli.output import print_json, print_table, say
from tokenloom.cli.signals import print_signals
from tokenloom.decoding import decode_file
from tokenloom.errors import UsageError
from tokenloom.wording import one_line, visible

if TYPE_CHECKING:
    from tokenloom.lineage.answers import Document, Step

_TEXT_SHOWN = 2000
_BeforeEdits = Annotated[bool, typer.Option("--before-edits", help="Show each text as it was before its edits too.")]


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
        return print_json(document) if as_json else _print_document(document, before_edits)
    try:
        saved = json.loads(decode_file(state.read_bytes())) if state else None
    except (OSError, ValueError) as error:
        raise UsageError(f"{state} is not a loader's state as JSON: {error}") from None
    explained = lineage.explain_step(
        ref, step, state=saved, seq_len=seq_len, batch_size=batch_size, world_size=world_size, rank=rank, seed=seed,
        shuffle=shuffle, windows=windows, split=split, store=store,
    )  # fmt: skip
    return print_json(explained) if as_json else _print_step(explained)


def _print_document(document: "Document", before_edits: bool) -> None:
    start = document["start"]
    end = start + document["length"]
    cut = " (cut to fit the budget)" if document["cut"] else ""
    say(f"source     {document['source']}")
    say(f"place      {place_line(document)}")
    say(f"hash       {document['hash']}")
    say(f"tokens     {start:,} to {end:,} of {document['split']}{cut}")
    for earlier in document.get("read_from", []):
        say(f"read from  {earlier['ref']}, source {earlier['source']}: {place_line(earlier)}")
    page = {name: value for name in ("url", "record") if (value := document.get(name))}
    for name, value in (page | document.get("fields", {})).items():
        say(one_line(f"{name:<10} {value}"))
    if document.get("barred"):
        say("\nThis document was barred by forget, so its text is not shown.")
        return
    print_signals(document, "signals    ")
    if before_edits:
        say(f"\n{_before_and_after(document.get('before_edits'))}")
    text = readable(document["text"])
    say(f"text from  {document['text_from']}\n\n{text[:_TEXT_SHOWN]}")
    if len(text) > _TEXT_SHOWN:
        say(f"\n... and {len(text) - _TEXT_SHOWN:,} more characters, which --json gives")


def _print_step(step: "Step") -> None:
    say(f"Step {step['step']:,} of {step['ref']}\n")
    rows = []
    for row in step["rows"]:
        for document, tokens in zip(row["documents"], row["tokens"], strict=True):
            source = f"{row['part']}: {document['source']}" if "part" in row else document["source"]
            first_read = document.get("read_from", [document])[-1]
            start = "(barred)" if document.get("barred") else readable(document["text"])[:60]
            rows.append([row["rank"], row["sequence"], tokens, source, place_line(first_read), document["hash"], start])
    print_table(["rank", "sequence", "tokens", "source", "place", "hash", "start of the document"], rows)


def peek(
    ref: Ref,
    split: Annotated[str, typer.Option(help="train, validation or test.")] = "train",
    source: Annotated[str | None, typer.Option(help="Only this source's documents.")] = None,
    where: Where = None,
    order_by: OrderBy = None,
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
        share = f"{trained:,} of {document['length']:,} tokens trained"
        say(one_line(f"--- {document['source']}: {place_line(document)}: {share}"))
        if document.get("fields"):
            say(one_line(f"fields: {fields_line(document)}"))
        print_signals(document, "signals: ", f"{where} {order_by}")
        if before_edits:
            say(_before_and_after(document.get("before_edits")))
        texts = [(visible(each["text"]), each["trained"]) for each in document["stretches"]]
        print("".join(f"{opening}{text}{closing}" if is_trained else text for text, is_trained in texts))
    return None


def _before_and_after(text: str | None) -> str:
    if text is None:
        shown = "(it was forgotten, or neither the store nor its file has it any more)"
    else:
        shown = readable(text)[:_TEXT_SHOWN]
    return f"Before its edits:\n{shown}\n\nAfter them:"
