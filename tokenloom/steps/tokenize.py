"""A piece's token ids, and an index row for each of its rows. Bad rows are recorded here and raised later."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NotRequired, cast

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tokenloom import limits
from tokenloom.errors import RecipeError, TokenizerError
from tokenloom.hashing import Named
from tokenloom.messages import OPTIONAL
from tokenloom.sources.documents import Documents, Emptied, Problem, read_piece
from tokenloom.sources.fields import GROUP_BYTES
from tokenloom.sources.labels import Labelled
from tokenloom.sources.pieces import Piece
from tokenloom.sources.reading import Reading
from tokenloom.steps.documents import Input, Loaded, PieceParams, RowCounts, read_sample, row_counts
from tokenloom.steps.step import Job, Step
from tokenloom.steps.template import PinnedTemplate
from tokenloom.steps.tokenizer import Pinned
from tokenloom.storage.artifacts import Artifact, Draft, Writer, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import FIELDS, IDS, INDEX, TEMPLATE, TOKENIZER
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import MASK, MASK_TOKENS, sealed
from tokenloom.storage.tables import Columns, bytes_to_arrow, write_table
from tokenloom.tokenizing.encoder import Encoder, Spec, overlong_word
from tokenloom.tokenizing.engines import library_line

if TYPE_CHECKING:  # plain text needs no Jinja
    from tokenloom.tokenizing.chat import ChatEncoder

Ids = bytes | memoryview  # a document's, as they are stored

TOKENS_PER_BYTE = 0.25  # of English web text; for estimates that have no sample
_SAMPLE_BYTES = 1 << 19


class Params(PieceParams):
    library: str
    train_on: NotRequired[str]


class Result(RowCounts):
    documents: int
    tokens: int
    first_mask_row: NotRequired[int]  # in the file of ids


Tokenized = Artifact[Params, Result]


class Chat(NamedTuple):
    template: PinnedTemplate
    train_on: str


class _Encoded(NamedTuple):
    """A batch's documents."""

    ids: NDArray[Any]
    lengths: NDArray[np.int64]
    mask: NDArray[np.bool_] | None = None
    left_out: list[int] | int = 0  # of each, a bit for every optional part of a conversation that it lost


_encoders: dict[str, Encoder] = {}
_chat_encoders: dict[str, "ChatEncoder"] = {}


def job(
    piece: Input, tokenizer: Pinned, barred: list[int], chat: Chat | None, guess: Callable[[Files], int]
) -> Job[Params, Result]:
    def estimate(files: Files) -> Result:
        return Result(rows=1, documents=1, tokens=guess(files), problems=0)

    engine = tokenizer.meta["engine"]
    params = cast(Params, {**piece.params, "library": library_line(engine)})
    if chat:
        params["train_on"] = chat.train_on
    inputs: list[Artifact] = [tokenizer, *piece.inputs, *([chat.template] if chat else [])]
    return STEP.job(params, inputs, lambda: (piece.load(), tokenizer, barred, chat), estimate)


def sampled_tokens(files: Files, piece: Piece, reading: Reading, tokenizer: Pinned, chat: Chat | None) -> float:
    """About how many a piece has: its documents' bytes, at the rate of a sample of them."""
    stride, size, tokens = max(1, piece.size // _SAMPLE_BYTES), 0.0, 0.0
    every = stride if reading.transform else 1  # which may be slow, so it sees only the sample
    rows, sample = 0, Documents()
    for batch in read_piece(piece.with_data(), reading, every=every):
        for at in range(-rows % (stride // every), len(batch.rows), stride // every):
            if batch.reasons[at] == Reason.KEPT:
                sample.add(0, at, batch.contents[at])
        rows, size = rows + len(batch.rows), size + sum(batch.sizes)
    if sample.rows:
        tokens = len(_encode(files, sample, tokenizer, chat).ids)
    return every * size * (tokens / sum(sample.sizes) if sample.rows else TOKENS_PER_BYTE)


def by_faulty_tiktoken(piece: Artifact) -> bool:
    """Stores hold pieces from tiktoken 0.9 and 0.10, which turned a special token's text into its id unasked."""
    version = piece.libraries.get("tiktoken", "")
    return piece.params.get("library") == "tiktoken" and version.startswith(("0.9.", "0.10."))


def checksums(documents: Sequence[Ids]) -> NDArray[np.uint32]:
    """One for each document's ids, so that pack can tell a damaged piece from the ranges that it reads."""
    return np.fromiter(map(xxh3_64_intdigest, documents), np.uint64, len(documents)).astype(np.uint32)


def _encoder(files: Files, tokenizer: Pinned) -> Encoder:
    if not (encoder := _encoders.get(tokenizer.digest)):  # compiled once a worker, never per task
        encoder = Encoder(Spec.of(tokenizer.meta), read_file(files, tokenizer.files[TOKENIZER]))
        _encoders.clear()
        _encoders[tokenizer.digest] = encoder
    return encoder


def _chat_encoder(files: Files, tokenizer: Pinned, template: PinnedTemplate) -> "ChatEncoder":
    from tokenloom.tokenizing.chat import ChatEncoder

    if not (encoder := _chat_encoders.get(key := tokenizer.digest + template.digest)):
        definition, templates = read_file(files, tokenizer.files[TOKENIZER]), read_file(files, template.files[TEMPLATE])
        encoder = ChatEncoder(_encoder(files, tokenizer), definition, orjson.loads(templates))
        _chat_encoders.clear()
        _chat_encoders[key] = encoder
    return encoder


def _work(draft: Draft, params: Params, given: tuple[Loaded, Pinned, list[int], Chat | None]) -> Result:
    loaded, tokenizer, barred, chat = given
    if (line := library_line(tokenizer.meta["engine"])) != params["library"]:
        raise TokenizerError(f"this worker has {line} and the flow has {params['library']}: install the same on both")
    indexes: list[Columns] = []
    rows, problems, seen, fields = 0, list[Problem](), set[str](), dict[int, bytes]()
    masks: list[NDArray[np.bool_] | int] = []  # of each batch, or its tokens if all are trained on
    emptied: list[Emptied] = []
    with draft.open(IDS) as writer:
        for batch in read_sample(draft.store.files, loaded, barred, params):
            ids, _, mask, _ = encoded = _encode(draft.store.files, batch, tokenizer, chat)
            masks.append(len(ids) if mask is None else mask)
            index = _index(batch, encoded)
            if "grouped" in params:
                index["group"] = _take_groups(batch)
            writer.write(ids.data)
            fields |= {rows + position: value for position, value in batch.fields.items()}
            rows += len(batch.rows)
            indexes.append(index)
            problems += batch.problems
            seen |= batch.seen
            emptied += batch.emptied
        first_mask_row = _append_mask(writer, masks)
    index = {name: np.concatenate([part[name] for part in indexes]) for name in indexes[0]}
    with draft.open(INDEX) as writer:
        write_table(writer, index)
    if fields:
        positions, values = np.array(list(fields), np.int64), bytes_to_arrow(list(fields.values()), text=True)
        with draft.open(FIELDS) as writer:
            write_table(writer, {"position": positions, "hash": index["hash"][positions], "fields": values})
    counts = {"documents": int(np.count_nonzero(index["length"])), "tokens": int(index["length"].sum(dtype=np.int64))}
    counts |= {"first_mask_row": first_mask_row} if first_mask_row else {}
    return cast(Result, {**counts, **row_counts(draft, rows, problems, seen, emptied)})


def _take_groups(batch: Documents) -> NDArray[np.uint64]:
    groups = b"".join(batch.fields.get(at, bytes(GROUP_BYTES))[:GROUP_BYTES] for at in range(len(batch.rows)))
    batch.fields = {at: rest for at, value in batch.fields.items() if (rest := value[GROUP_BYTES:])}
    return np.frombuffer(groups, "<u8")


def _append_mask(writer: Writer, masks: list[NDArray[np.bool_] | int]) -> int:
    """In the file of ids, so that pieces with the same ids and other masks never share a path."""
    if all(isinstance(each, int) for each in masks):
        return 0
    mask = np.concatenate([np.ones(each, bool) if isinstance(each, int) else each for each in masks])
    writer.write(bytes(-writer.size % MASK.itemsize))
    first, bits = writer.size // MASK.itemsize, np.packbits(np.pad(mask, (0, -len(mask) % MASK_TOKENS)))
    writer.write(sealed(MASK, {"bits": bits.reshape(-1, MASK_TOKENS // 8)}, first))
    return int(first)


def _encode(files: Files, batch: Documents, tokenizer: Pinned, chat: Chat | None) -> _Encoded:
    """A row that cannot be encoded becomes a bad one."""
    encoder, kinds = _encoder(files, tokenizer), set(map(type, batch.contents))
    if kinds & {bytes, Labelled}:
        _refuse_unknown_ids(batch, encoder.spec.vocab_size)
    if encoder.spec.engine != "bytes" and max(batch.sizes, default=0) > limits.WORD_BYTES:
        _refuse_overlong_words(batch)
    if Named in kinds:
        return _encode_conversations(files, batch, tokenizer, chat)
    contents = _kept(batch)
    ids, lengths = encoder.encode(contents)
    if Labelled not in kinds:
        return _Encoded(ids, lengths)
    masks = [encoder.framed_mask(each, each.mask) for each in cast(list[Labelled], contents)]
    return _Encoded(ids, lengths, np.frombuffer(b"".join(masks), bool))


def _kept(batch: Documents) -> list[str | bytes]:
    if not any(batch.reasons):
        return batch.contents
    return [content for content, reason in zip(batch.contents, batch.reasons, strict=True) if reason == Reason.KEPT]


def _encode_conversations(files: Files, batch: Documents, tokenizer: Pinned, chat: Chat | None) -> _Encoded:
    from tokenloom.tokenizing.rendering import RefusedError
    from tokenloom.tokenizing.templates import NO_TEMPLATE

    if not chat:
        raise TokenizerError(NO_TEMPLATE)
    encoder, rendered = _chat_encoder(files, tokenizer, chat.template), []
    for position, content in enumerate(batch.contents):
        if batch.reasons[position] != Reason.KEPT:
            continue
        if isinstance(content, bytes):
            raise RecipeError("the transform gave ids for some rows and messages for others")
        try:
            rendered.append(encoder.render(content, chat.train_on))
        except RefusedError as error:
            batch.problems.append(Problem(batch.origins[position], batch.rows[position], str(error)))
            batch.withdraw(position, Reason.BAD_ROW)
    left_out = [sum(1 << OPTIONAL.index(name) for name in set(each.left_out)) for each in rendered]
    return _Encoded(*encoder.encode(rendered), left_out)


def _index(batch: Documents, encoded: _Encoded) -> Columns:
    index, (ids, lengths, _, left_out) = batch.columns(), encoded
    kept = np.flatnonzero(index["fate"] == Reason.KEPT)
    ends, view = np.cumsum(lengths).tolist(), ids.data
    index["length"], index["check"] = np.zeros((2, len(batch.rows)), np.uint32)
    index["length"][kept] = lengths
    index["check"][kept] = checksums([view[start:end] for start, end in zip([0, *ends], ends, strict=False)])
    index["left_out"] = np.zeros(len(batch.rows), np.uint8)
    index["left_out"][kept] = left_out
    index["fate"][kept[lengths == 0]] = Reason.BLANK  # the tokenizer's normaliser left nothing of it
    return index


def _refuse_unknown_ids(batch: Documents, vocab_size: int) -> None:
    for position, content in enumerate(batch.contents):
        if isinstance(content, bytes) and (top := int(np.frombuffer(content, "<u4").max())) >= vocab_size:
            reason = f"has the id {top}, outside the tokenizer's vocabulary of {vocab_size:,}"
            batch.problems.append(Problem(batch.origins[position], batch.rows[position], reason))
            batch.withdraw(position, Reason.BAD_ROW)


def _refuse_overlong_words(batch: Documents) -> None:
    for position, content in enumerate(batch.contents):
        if isinstance(content, str) and batch.reasons[position] == Reason.KEPT and (reason := overlong_word(content)):
            batch.problems.append(Problem(batch.origins[position], batch.rows[position], reason))
            batch.withdraw(position, Reason.BAD_ROW)


STEP = Step("tokenize", 1, _work, size="piece")
