"""A piece's token ids, and an index row for each of its rows. Bad rows are recorded here and raised later."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NotRequired, TypedDict, cast

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tokenloom import limits
from tokenloom.errors import RecipeError, TokenizerError
from tokenloom.hashing import Named
from tokenloom.messages import OPTIONAL
from tokenloom.sources.documents import Documents
from tokenloom.sources.fields import GROUP_BYTES
from tokenloom.sources.labels import Labelled
from tokenloom.steps.step import Job, Step, Subject
from tokenloom.steps.template import PinnedTemplate
from tokenloom.steps.text import Reader, RowCounts, Tally, Text, TextParams
from tokenloom.steps.tokenizer import Pinned
from tokenloom.storage.artifacts import Artifact, Draft, Writer, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import IDS, INDEX, TEMPLATE, TOKENIZER
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import MASK, MASK_TOKENS, sealed
from tokenloom.storage.tables import Columns, write_table
from tokenloom.tokenizing.encoder import Encoder, Spec, overlong_word
from tokenloom.tokenizing.engines import library_line

if TYPE_CHECKING:  # plain text needs no Jinja
    from tokenloom.tokenizing.chat import ChatEncoder

Ids = bytes | memoryview  # a document's, as they are stored

TOKENS_PER_BYTE = 0.25  # of English web text; for estimates that have no sample
_FOREIGN_IDS = (
    "a version that is read has rows that were given as ids, which only its own tokenizer can take: "
    "leave their source out with where, or set text_field: decoded to tokenize their text, with no masks"
)


class Terms(TypedDict, total=False):
    identified: bool  # its source is extracted or edited, so sides go by the texts as they were before
    side: int  # of all its documents, which are a parent's
    foreign_ids: bool  # that parent has another tokenizer


class Params(TextParams, Terms):
    library: str
    grouped: bool  # under holdout.by
    train_on: str | None


class Result(RowCounts):
    documents: int
    tokens: int
    first_mask_row: NotRequired[int]  # in the file of ids


Tokenized = Artifact[Params, Result]


class Chat(NamedTuple):
    template: PinnedTemplate
    train_on: str


@dataclass(frozen=True)
class Unencoded(Subject):
    """A piece whose tokens a plan has to estimate."""

    text: Text
    tokenizer: Pinned
    chat: Chat | None


class Encoded(NamedTuple):
    """The ids of a batch's documents, end to end."""

    ids: NDArray[Any]
    lengths: NDArray[np.int64]
    mask: NDArray[np.bool_] | None = None
    left_out: list[int] | int = 0  # of each, a bit for every optional part of a conversation that it lost


_encoders: dict[str, Encoder] = {}
_chat_encoders: dict[str, "ChatEncoder"] = {}


def job(text: Text, tokenizer: Pinned, chat: Chat | None, terms: Terms) -> Job[Params, Result]:
    params = cast(Params, {**text.params, **terms})
    params["library"] = library_line(tokenizer.meta["engine"])
    params["grouped"] = bool(text.reading.holdout_by)
    params["train_on"] = chat.train_on if chat else None
    inputs: list[Artifact] = [tokenizer, *text.inputs, *([chat.template] if chat else [])]
    return STEP.job(params, inputs, lambda: (text.reader(), tokenizer, chat), Unencoded(text, tokenizer, chat))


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

    key = tokenizer.digest + template.digest
    if not (encoder := _chat_encoders.get(key)):
        definition = read_file(files, tokenizer.files[TOKENIZER])
        templates = read_file(files, template.files[TEMPLATE])
        encoder = ChatEncoder(_encoder(files, tokenizer), definition, orjson.loads(templates))
        _chat_encoders.clear()
        _chat_encoders[key] = encoder
    return encoder


def _work(draft: Draft, params: Params, given: tuple[Reader, Pinned, Chat | None]) -> Result:
    reader, tokenizer, chat = given
    if (line := library_line(tokenizer.meta["engine"])) != params["library"]:
        raise TokenizerError(f"this worker has {line} and the flow has {params['library']}: install the same on both")
    indexes: list[Columns] = []
    masks: list[NDArray[np.bool_] | int] = []  # of each batch, or its tokens if all are trained on
    tally = Tally()
    with draft.open(IDS) as writer:
        for batch in reader.batches(draft.store.files):
            if "foreign_ids" in params and any(isinstance(each, bytes) for each in batch.contents):
                raise RecipeError(_FOREIGN_IDS)
            encoded = encode(draft.store.files, batch, tokenizer, chat)
            writer.write(encoded.ids.data)
            masks.append(len(encoded.ids) if encoded.mask is None else encoded.mask)
            indexes.append(_index(batch, encoded))
            if params["grouped"] or "identified" in params:
                indexes[-1]["group"] = _groups(batch, params)
            if "side" in params:
                indexes[-1]["side"] = np.full(len(batch.rows), params["side"], np.uint8)
            tally.add(batch)
        first_mask_row = _append_mask(writer, masks)
    index = {name: np.concatenate([part[name] for part in indexes]) for name in indexes[0]}
    with draft.open(INDEX) as writer:
        write_table(writer, index)
    result = cast(Result, tally.write(draft, fields_are_text=True))
    result["documents"] = int(np.count_nonzero(index["length"]))
    result["tokens"] = int(index["length"].sum(dtype=np.int64))
    if first_mask_row:
        result["first_mask_row"] = first_mask_row
    return result


def _groups(batch: Documents, params: Params) -> NDArray[np.uint64]:
    """What decides each row's side, where that is not its own hash: its value of `holdout.by`, or else its identity."""
    groups = _take_groups(batch) if params["grouped"] else np.zeros(len(batch.rows), np.uint64)
    return np.where(groups, groups, batch.identities()) if "identified" in params else groups


def _take_groups(batch: Documents) -> NDArray[np.uint64]:
    """Split each row's hash of its `holdout.by` field off the front of its fields."""
    groups = b"".join(batch.fields.get(at, bytes(GROUP_BYTES))[:GROUP_BYTES] for at in range(len(batch.rows)))
    batch.fields = {at: rest for at, value in batch.fields.items() if (rest := value[GROUP_BYTES:])}
    return np.frombuffer(groups, "<u8")


def _append_mask(writer: Writer, masks: list[NDArray[np.bool_] | int]) -> int:
    """Write which tokens are trained on, unless all are, and give the row at which that starts.

    It goes in the file of ids, so that pieces with the same ids and other masks never share a path.
    """
    if all(isinstance(each, int) for each in masks):
        return 0
    mask = np.concatenate([np.ones(each, bool) if isinstance(each, int) else each for each in masks])
    writer.write(bytes(-writer.size % MASK.itemsize))
    first = writer.size // MASK.itemsize
    bits = np.packbits(np.pad(mask, (0, -len(mask) % MASK_TOKENS)))
    writer.write(sealed(MASK, {"bits": bits.reshape(-1, MASK_TOKENS // 8)}, first))
    return int(first)


def encode(files: Files, batch: Documents, tokenizer: Pinned, chat: Chat | None) -> Encoded:
    """Turn a batch's kept documents into ids. A row that cannot be encoded becomes a bad one."""
    encoder = _encoder(files, tokenizer)
    kinds = set(map(type, batch.contents))
    if kinds & {bytes, Labelled}:
        _refuse_unknown_ids(batch, encoder.spec.vocab_size)
    if encoder.spec.engine != "bytes" and max(batch.sizes, default=0) > limits.WORD_BYTES:
        _refuse_overlong_words(batch)
    if Named in kinds:
        return _encode_conversations(files, batch, tokenizer, chat)
    contents = _kept(batch)
    ids, lengths = encoder.encode(contents)
    if Labelled not in kinds:
        return Encoded(ids, lengths)
    masks = [
        encoder.framed_mask(each, each.mask) if isinstance(each, Labelled) else b"\1" * length
        for each, length in zip(contents, lengths.tolist(), strict=True)
    ]
    return Encoded(ids, lengths, np.frombuffer(b"".join(masks), bool))


def _kept(batch: Documents) -> list[str | bytes]:
    if not any(batch.reasons):
        return batch.contents
    return [content for content, reason in zip(batch.contents, batch.reasons, strict=True) if reason == Reason.KEPT]


def _encode_conversations(files: Files, batch: Documents, tokenizer: Pinned, chat: Chat | None) -> Encoded:
    from tokenloom.tokenizing.rendering import RefusedError
    from tokenloom.tokenizing.templates import NO_TEMPLATE

    if not chat:
        raise TokenizerError(NO_TEMPLATE)
    encoder, rendered = _chat_encoder(files, tokenizer, chat.template), []
    for position, content in enumerate(batch.contents):
        if batch.reasons[position] != Reason.KEPT:
            continue
        if isinstance(content, bytes):
            raise RecipeError("a transform or a version gave ids for some rows and messages for others")
        try:
            rendered.append(encoder.render(content, chat.train_on))
        except RefusedError as error:
            batch.refuse(position, str(error))
    left_out = [sum(1 << OPTIONAL.index(name) for name in set(each.left_out)) for each in rendered]
    return Encoded(*encoder.encode(rendered), left_out)


def _index(batch: Documents, encoded: Encoded) -> Columns:
    """A row for each of the batch's rows: where it is from, its fate, and the length and checksum of its ids."""
    index = batch.columns()
    ids, lengths, _, left_out = encoded
    kept = np.flatnonzero(index["fate"] == Reason.KEPT)
    ends = np.cumsum(lengths).tolist()
    view = ids.data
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
            batch.refuse(position, reason)


def _refuse_overlong_words(batch: Documents) -> None:
    for position, content in enumerate(batch.contents):
        if isinstance(content, str) and batch.reasons[position] == Reason.KEPT and (reason := overlong_word(content)):
            batch.refuse(position, reason)


STEP = Step("tokenize", 2, _work, size="piece")
