"""Documents to ids, ids to blocks, and blocks to batches. All are numpy int64."""

import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from tokenloom.errors import SourceError, at_least
from tokenloom.hashing import without_surrogates
from tokenloom.recipe.files import checked_tokenizer
from tokenloom.recipe.model import Tokenizer
from tokenloom.sources.documents import BATCH_BYTES, ROW_BYTES
from tokenloom.storage.eval_batches import EvalBatches
from tokenloom.storage.eval_batches import fingerprint as fingerprint
from tokenloom.storage.reasons import Reason
from tokenloom.stream.reading import Document, Ids, content_of
from tokenloom.tokenizing.encoder import Encoder, specify
from tokenloom.tokenizing.engines import slow_engine_notice
from tokenloom.tokenizing.resolve import Definition, resolve
from tokenloom.tokenizing.special import chat_notice, with_end

TokenizerSpec = str | os.PathLike[str] | Mapping[str, Any]  # as in a recipe


def encode(
    documents: Iterable[Document], tokenizer: TokenizerSpec = "gpt2", *, text_field: str = "text"
) -> Iterator[Ids]:
    """Each document's ids. A text, or a row's, gets the tokenizer's begin and end ids; ids pass as they are."""
    options = checked_tokenizer(tokenizer)

    def encoded() -> Iterator[Ids]:
        encoder = None
        for batch in _gathered(_encodable(document, text_field) for document in documents):
            found: Iterator[Ids] = iter(())
            if texts := [content for content in batch if isinstance(content, str)]:
                encoder = encoder or _encoder(options)
                ids, lengths = encoder.encode(texts)
                wide, ends = ids.astype(np.int64), np.cumsum(lengths).tolist()
                found = (wide[start:end] for start, end in itertools.pairwise([0, *ends]))
            yield from (next(found) if isinstance(content, str) else content for content in batch)

    return encoded()


def _encoder(options: Tokenizer) -> Encoder:
    definition = with_end(options.model_dump(), resolve(options.name, os.getcwd()))
    return _compiled(options.model_dump_json(), definition)


@lru_cache(maxsize=2)
def _compiled(options_json: str, definition: Definition) -> Encoder:
    """The options come as JSON because their `chat_options` cannot be hashed."""
    options = Tokenizer.model_validate_json(options_json)
    slow = slow_engine_notice(definition.engine, definition.read)
    for notice in filter(None, [slow, chat_notice(options.model_dump(), definition)]):
        warnings.warn(notice, stacklevel=4)
    return Encoder(*specify(options.model_dump(), definition))


def _encodable(document: Document, text_field: str) -> str | Ids:
    content = content_of(document, text_field)
    if isinstance(content, Reason):
        raise SourceError(
            f'a document is neither text, ids, nor a row with "{text_field}" or "ids": {str(document)[:80]} '
            "(stream.partition drops and counts such rows)"
        )
    return without_surrogates(content) if isinstance(content, str) and not content.isascii() else content


def _gathered(contents: Iterator[str | Ids]) -> Iterator[list[str | Ids]]:
    """The contents in batches. These start small, so that a short experiment reads little."""
    batch: list[str | Ids] = []
    size, limit = 0, 1 << 14
    try:
        for content in contents:
            batch.append(content)
            if (size := size + len(content) + ROW_BYTES) >= limit:
                yield batch
                batch, size = [], 0
                limit = min(2 * limit, BATCH_BYTES)
    except Exception:  # what came before a fault may be all that the caller needs
        yield batch
        raise
    yield batch


def token_blocks(
    documents: Iterable[Document],
    block_size: int,
    tokenizer: TokenizerSpec = "gpt2",
    *,
    skip_tokens: int = 0,
    text_field: str = "text",
) -> Iterator[Ids]:
    """The documents' ids in a row, less the first `skip_tokens`, cut into blocks. A short last block is dropped."""
    at_least(2, block_size=block_size)
    at_least(0, skip_tokens=skip_tokens)
    encoded = encode(documents, tokenizer, text_field=text_field)

    def blocks() -> Iterator[Ids]:
        parts: list[Ids] = []
        held, skip = 0, skip_tokens
        for ids in encoded:
            if skip:
                ids, skip = ids[skip:], max(0, skip - len(ids))
            if len(ids):
                parts.append(ids)
            if (held := held + len(ids)) >= block_size:
                joined, whole = np.concatenate(parts), held - held % block_size
                yield from joined[:whole].reshape(-1, block_size)
                parts, held = [joined[whole:]], held - whole
        if skip:
            warnings.warn(f"skip_tokens is {skip:,} past the end of the data", stacklevel=2)

    return blocks()


def batches(blocks: Iterable[Ids], batch_size: int) -> Iterator[Ids]:
    """Consecutive blocks as [batch_size, block_size]. A short last batch is dropped."""
    at_least(1, batch_size=batch_size)
    return map(np.stack, zip(*[iter(blocks)] * batch_size, strict=False))


def shifted(batches: Iterable[Ids]) -> Iterator[tuple[Ids, Ids]]:
    """Batches of seq_len + 1 as inputs and their next tokens, which share no memory."""
    return ((batch[:, :-1].copy(), batch[:, 1:].copy()) for batch in batches)


def eval_batches(
    documents: Iterable[Document],
    block_size: int,
    batch_size: int,
    count: int,
    tokenizer: TokenizerSpec = "gpt2",
    *,
    text_field: str = "text",
) -> EvalBatches:
    """The first `count` batches as torch tensors, with their fingerprint."""
    at_least(1, count=count)
    blocks = token_blocks(documents, block_size, tokenizer, text_field=text_field)
    return EvalBatches(itertools.islice(batches(blocks, batch_size), count), count)
