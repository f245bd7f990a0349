"""The command that trains a tokenizer."""

import json
import sys
from typing import Annotated

import typer

from tokenloom.cli.options import Json, Ref, StoreOption
from tokenloom.cli.output import print_json, print_table, say
from tokenloom.cli.stopping import stoppable
from tokenloom.wording import counted, one_line, short_bytes


def train_tokenizer(
    ref: Ref,
    out: Annotated[str, typer.Argument(metavar="OUT", help="A new or empty folder.")],
    vocab_size: Annotated[int, typer.Option(help="The number of ids, with the bytes and the special tokens.")],
    max_bytes: Annotated[str, typer.Option("--bytes", metavar="SIZE", help="The most text to train on.")] = "1G",
    special: Annotated[
        list[str] | None, typer.Option(metavar="TOKEN", help="A special token beside the end token. Repeat for more.")
    ] = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Train a byte-level BPE tokenizer on a version's training side."""
    with stoppable("Stopped. Run the same command to start again."):
        from tokenloom import vocabulary

        trained = vocabulary.train_tokenizer(
            ref, out, vocab_size=vocab_size, max_bytes=max_bytes, special=special or (), store=store
        )
    for warning in trained["warnings"]:
        print(f"warning: {one_line(warning)}", file=sys.stderr)
    if as_json:
        return print_json(trained)
    text = f"{short_bytes(trained['bytes'])} in {counted(trained['documents'], 'document')} of {trained['ref']}"
    say(f"Trained {trained['vocab_size']:,} ids on {text}")
    say("Special tokens: " + ", ".join(f"{token} is {number}" for token, number in trained["special_tokens"].items()))
    rows = [
        [
            source["name"],
            short_bytes(source["bytes"]),
            _ratio(source["bytes_per_token"]),
            _ratio(source["gpt2_bytes_per_token"]),
        ]
        for source in trained["sources"]
    ]
    if rows:
        say()
        print_table(["source", "validation text", "bytes per token", "GPT-2's"], rows)
    return say(f"\nIn a recipe, write\ntokenizer: {json.dumps(trained['folder'], ensure_ascii=False)}")


def _ratio(value: float | None) -> str | None:
    return None if value is None else f"{value:.2f}"
