"""Training a tokenizer: sample the training side -> learn the merges -> write the folder -> measure on validation."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from tokenloom.errors import TokenizerError, TokenloomError, UsageError, at_least
from tokenloom.storage.contents import Contents, Span, open_ref
from tokenloom.storage.layout import TOKENIZER
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.tokenizing.engines import Engine, open_engine
from tokenloom.tokenizing.resolve import resolve
from tokenloom.vocabulary.bpe import BYTE_TOKENS, MOST_BYTES, learn_tokens
from tokenloom.vocabulary.folder import END_TOKEN, check_free, special_tokens, tokenizer_files, write_files
from tokenloom.vocabulary.sampling import sample_of
from tokenloom.wording import counted, parse_count, short_bytes

_MOST_IDS = 2**32 - 1
_MEASURED_BYTES = 16_000_000  # of each source's validation text
_BATCH_CHARACTERS = 1 << 20


class Compression(TypedDict):
    """How one source's validation text is encoded. End tokens are not counted."""

    name: str
    documents: int
    bytes: int
    tokens: int
    bytes_per_token: float | None
    gpt2_tokens: int | None
    gpt2_bytes_per_token: float | None


class TrainedTokenizer(TypedDict):
    """What `train-tokenizer --json` prints."""

    ref: str
    folder: str
    vocab_size: int
    end_token: str
    special_tokens: dict[str, int]  # with their ids
    documents: int  # that it was trained on
    bytes: int
    sources: list[Compression]
    warnings: list[str]


def train_tokenizer(
    ref: str,
    out: str | os.PathLike[str],
    *,
    vocab_size: int,
    max_bytes: int | str = "1G",
    special: Sequence[str] = (),
    store: StoreUrl = None,
) -> TrainedTokenizer:
    """Train a byte-level BPE on up to `max_bytes` of a version's training side, and write it to the folder `out`.

    `vocab_size` counts every id: the 256 bytes, the merged tokens, the end token and the `special` ones.
    """
    reserved = special_tokens([special] if isinstance(special, str) else special)
    _check_size(vocab_size, reserved)
    size = _byte_count(max_bytes)
    folder = _local_folder(out)
    check_free(folder)
    data = open_ref(Store.open(store), ref)

    sample = sample_of(data.train, min(size, MOST_BYTES + 1))
    if sample.bytes > MOST_BYTES:
        raise UsageError(f"the trainer counts in 32 bits, and {data.ref} has more text than that: take 2G or less")
    tokens = learn_tokens(sample.texts(), vocab_size - len(reserved))
    if (reached := len(tokens) + len(reserved)) < vocab_size:
        raise UsageError(
            f"{short_bytes(sample.bytes)} of {data.ref}'s training text is too little for {vocab_size:,} ids: it gives "
            f"at most {reached:,}. Ask for a smaller vocabulary, or train on more text"
        )
    files = tokenizer_files(tokens, reserved)
    write_files(folder, files)

    sources, warnings = _measure(data, open_engine("tokenizers", files[TOKENIZER]))
    return TrainedTokenizer(
        ref=data.ref,
        folder=str(folder),
        vocab_size=reached,
        end_token=END_TOKEN,
        special_tokens={token: number for number, token in enumerate(reserved, len(tokens))},
        documents=sample.documents,
        bytes=sample.bytes,
        sources=sources,
        warnings=warnings,
    )


def _check_size(vocab_size: int, special: list[str]) -> None:
    at_least(1, vocab_size=vocab_size)
    least = BYTE_TOKENS + len(special)
    if not least <= vocab_size <= _MOST_IDS:
        raise UsageError(
            f"the vocabulary's size must be from {least}, for the 256 bytes and "
            f"{counted(len(special), 'special token')}, to {_MOST_IDS:,}, not {vocab_size:,}"
        )


def _byte_count(given: int | str) -> int:
    try:
        size = parse_count(given.strip().lower().removesuffix("b")) if isinstance(given, str) else given
    except ValueError:
        raise UsageError(f"bytes takes a size such as 500M or 1G, not {given!r}") from None
    at_least(1, bytes=size)
    return size


def _local_folder(out: str | os.PathLike[str]) -> Path:
    if not os.fspath(out) or "://" in os.fspath(out):
        raise UsageError("give a folder on this machine for the tokenizer, since a recipe reads it from one")
    return Path(os.path.abspath(os.path.expanduser(out)))


def _measure(data: Contents, trained: Engine) -> tuple[list[Compression], list[str]]:
    """Each source's figures, and why any are missing. The tokenizer is written by now, so nothing here fails."""
    if not data.validation.num_documents:
        return [], [f"{data.ref} has no validation documents to measure bytes per token on: build it with a holdout"]
    sources, warnings = [], []
    try:
        gpt2 = open_engine("tokenizers", resolve("gpt2", "").read())
    except TokenizerError:
        gpt2 = None
        warnings.append("GPT-2's tokenizer could not be fetched from the hub, so its figures are left out")
    for name in data.sources:
        try:
            sources.append(_compression(name, data.validation.source(name), trained, gpt2))
        except TokenloomError as error:
            warnings.append(f'source "{name}" could not be measured: {error}')
    return sources, warnings


def _compression(name: str, span: Span, trained: Engine, gpt2: Engine | None) -> Compression:
    sample = sample_of(span, _MEASURED_BYTES)
    tokens = _count_tokens(trained, sample.texts())
    gpt2_tokens = _count_tokens(gpt2, sample.texts()) if gpt2 else None
    return Compression(
        name=name,
        documents=sample.documents,
        bytes=sample.bytes,
        tokens=tokens,
        bytes_per_token=sample.bytes / tokens if tokens else None,
        gpt2_tokens=gpt2_tokens,
        gpt2_bytes_per_token=sample.bytes / gpt2_tokens if gpt2_tokens else None,
    )


def _count_tokens(engine: Engine, texts: Iterable[str]) -> int:
    return sum(len(ids) for batch in _batches(texts) for ids in engine.encode(batch, special=False))


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch, characters = [], 0
    for text in texts:
        batch.append(text)
        characters += len(text)
        if characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
