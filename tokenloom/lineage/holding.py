"""Which of a store's documents a bar takes. It reads their stored text, or else decodes their ids."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation.bars import Bars, words_of, words_of_fields
from tokenloom.errors import DamagedError
from tokenloom.hashing import Named
from tokenloom.lineage.decoding import Decoder
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, File, Manifests, read_file
from tokenloom.storage.contents import Contents
from tokenloom.storage.files import Files
from tokenloom.storage.holdouts import pieces_of
from tokenloom.storage.layout import DOCUMENTS, FIELDS, IDS, INDEX, JOINED, TOKENIZER, UNFINISHED
from tokenloom.storage.lookups import places_of
from tokenloom.storage.parents import places_made_from
from tokenloom.storage.store import Store
from tokenloom.tokenizing.encoder import Spec

_DOCUMENTS_AT_ONCE = 2048

_Batch = tuple[NDArray[np.uint64], list[str]]  # documents' hashes, and their texts


def documents_taken(
    store: Store, manifests: Manifests, artifacts: dict[str, Artifact], datasets: list[Contents], bars: Bars
) -> set[int]:
    """The hashes of all that the bars take in these pieces and versions."""
    files = store.files
    joins = [each.files[JOINED] for each in artifacts.values() if JOINED in each.files]
    taken = set[int]().union(*files.each(partial(_joined_from, files, bars), joins))
    for edit in (each for each in artifacts.values() if each.step == "edit" and DOCUMENTS in each.files):
        with suppress(DamagedError):
            taken |= _edited_from(files, {*bars.hashes, *taken}, edit.files[DOCUMENTS])
    if bars.go_by_words:
        taken |= _taken_by_words(files, manifests, artifacts, datasets, bars)
    hashes = np.array(sorted({*bars.hashes, *taken}), np.uint64)
    for dataset in datasets:
        taken |= _made_through_parents(dataset, manifests, hashes)
    return taken


def _made_through_parents(dataset: Contents, manifests: Manifests, hashes: NDArray[np.uint64]) -> set[int]:
    """The documents that a version's edits and transforms made of these, which a parent gave it."""
    places = places_made_from(dataset.store, dataset.artifact, hashes)
    if not len(places):
        return set()
    found: set[int] = set()
    for piece in pieces_of(dataset, manifests):
        index = piece.index("hash")
        found.update(index["hash"][np.isin(places_of(index["origin"], index["row"]), places)].tolist())
    return found - {0}


def _taken_by_words(
    files: Files, manifests: Manifests, artifacts: dict[str, Artifact], datasets: list[Contents], bars: Bars
) -> set[int]:
    taken: set[int] = set()
    read: set[str] = set()  # the artifacts whose texts were there to be looked at
    decoder_of = cache(lambda name: _decoder(files, artifacts[name]))
    for file in {each.files[FIELDS] for each in artifacts.values() if FIELDS in each.files}:
        with suppress(DamagedError):
            taken |= _taken(bars, [_kept_fields(files, file)])
    for artifact in sorted(artifacts.values(), key=lambda each: each.step == "tokenize"):
        with suppress(DamagedError):  # gc frees what holds an earlier bar's text
            if DOCUMENTS in artifact.files or UNFINISHED in artifact.files:
                taken |= _taken(bars, _stored_texts(files, artifact))
            elif artifact.step != "tokenize":
                continue
            elif IDS in artifact.files and read.isdisjoint(artifact.inputs) and artifact.inputs[0] in artifacts:
                taken |= _taken(bars, _decoded_piece(files, artifact, decoder_of(artifact.inputs[0])))
            read.add(artifact.id)
    for dataset in datasets:
        pieces = {name for name in manifests.upstream([dataset.artifact.id]) if name.startswith("tokenize/")}
        if not pieces or pieces - read:
            taken |= _taken(bars, _decoded_version(dataset))
    return taken


def _taken(bars: Bars, batches: Iterable[_Batch]) -> set[int]:
    return {int(hashes[position]) for hashes, texts in batches for position in bars.taking(hashes, texts)}


def _joined_from(files: Files, bars: Bars, table: File) -> list[int]:
    """The documents that have a barred row."""
    rows = tables.read_columns(files, table, ["hash", "document"])
    return list(rows["document"][np.isin(rows["hash"], np.array(bars.hashes, np.uint64))].tolist())


def _edited_from(files: Files, barred: set[int], table: File) -> set[int]:
    """The documents that edits made of barred texts."""
    rows = tables.read_columns(files, table, ["identity", "hash"])
    return set(rows["hash"][np.isin(rows["identity"], np.array(sorted(barred), np.uint64))].tolist()) - {0}


def _stored_texts(files: Files, artifact: Artifact) -> Iterator[_Batch]:
    for name in {DOCUMENTS, UNFINISHED} & artifact.files.keys():
        parquet = tables.open_table(files, artifact.files[name])
        for table in map(parquet.read_group, parquet.groups):
            texts = [
                text if isinstance(text, str) else text.decode(errors="replace") for text in table["text"].to_pylist()
            ]
            if "form" in table.column_names:
                forms = table["form"].to_pylist()
                texts = [
                    words_of(Named(text)) if text and form else text for text, form in zip(texts, forms, strict=True)
                ]
            yield tables.to_numpy(table["hash"]), texts


def _kept_fields(files: Files, file: File) -> _Batch:
    table = tables.open_table(files, file).read(["hash", "fields"])
    carried = (each.encode() if isinstance(each, str) else each for each in table["fields"].to_pylist())
    return tables.to_numpy(table["hash"]), list(map(words_of_fields, carried))


def _decoder(files: Files, tokenizer: Artifact) -> Decoder:
    return Decoder(Spec.of(tokenizer.meta), read_file(files, tokenizer.files[TOKENIZER]))


def _decoded_piece(files: Files, piece: Artifact, decoder: Decoder) -> Iterator[_Batch]:
    index = tables.read_columns(files, piece.files[INDEX], ["hash", "length"])
    kind = np.dtype(decoder.spec.dtype).newbyteorder("<")
    ids = np.frombuffer(read_file(files, piece.files[IDS]), kind, int(index["length"].sum(dtype=np.int64)))
    return _decoded(decoder, index["hash"], index["length"], ids)


def _decoded_version(dataset: Contents) -> Iterator[_Batch]:
    decoder = Decoder.of(dataset)
    for split in dataset.splits.values():
        for number in range(len(split.shards.all)):
            index = split.shards.index(number, ["hash", "length"])
            start = int(split.shards.document_starts(number, index["length"])[0])
            ids = split.read(start, start + int(index["length"].sum(dtype=np.int64)))
            yield from _decoded(decoder, index["hash"], index["length"], ids)


def _decoded(
    decoder: Decoder, hashes: NDArray[np.uint64], lengths: NDArray[np.uint32], ids: NDArray[np.uint32]
) -> Iterator[_Batch]:
    start = 0
    for first in range(0, len(hashes), _DOCUMENTS_AT_ONCE):
        batch = slice(first, first + _DOCUMENTS_AT_ONCE)
        own_lengths = lengths[batch].astype(np.int64)
        end = start + int(own_lengths.sum())
        yield hashes[batch], decoder.texts(ids[start:end], own_lengths)
        start = end
