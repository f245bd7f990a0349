"""A document's text: from the store or its file where the hash still matches, and else from its ids.

A query never runs a recipe's transform, since that would run code that the store names.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from typing import cast

import numpy as np

from tokenloom.errors import TokenloomError
from tokenloom.hashing import document_hash, without_surrogates
from tokenloom.sources import formats
from tokenloom.sources.documents import completed
from tokenloom.sources.fields import extractor
from tokenloom.sources.formats.lines import lines_of
from tokenloom.sources.inputs import InputFile, local_file
from tokenloom.sources.pieces import cut_files, reading_errors
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import SKIPPED, Rows, Slice
from tokenloom.storage.artifacts import read_manifest
from tokenloom.storage.contents import Contents, Span
from tokenloom.storage.layout import DOCUMENTS, Origin, sources_in
from tokenloom.storage.parents import SCHEME, read_from
from tokenloom.storage.reasons import Reason
from tokenloom.storage.store import Record, Store
from tokenloom.storage.tables import open_table, to_numpy
from tokenloom.tokenizing.encoder import stored_encoder
from tokenloom.tracing.answers import Document, Place, TextFrom
from tokenloom.tracing.forgotten import are_forgotten
from tokenloom.tracing.pasts import is_joined, pages_of, slice_number, unedited
from tokenloom.tracing.places import ids_by_range, places_in, signals_of

Wanted = dict[int, int]  # each row's hash


def shown_in(split: Span, ranges: list[tuple[int, int]]) -> list[list[Document]]:
    """The documents in each range of tokens, as they may be given out. A barred one has only its place."""
    found = documents_in(split, ranges)
    for document in chain.from_iterable(found):
        if document.get("barred"):
            document["text"], document["text_from"] = "", "barred"
            document.pop("url", None)
            document.pop("record", None)
    return found


def documents_in(split: Span, ranges: list[tuple[int, int]]) -> list[list[Document]]:
    """The documents in each range, with barred texts too, which only `forget` may see. Answers use `shown_in`.

    Each shard's index is read once, and each file or stored table once.
    """
    held: list[dict[int, tuple[Place, int]]] = [{} for _ in ranges]
    starts, ends = np.array(ranges, np.int64).reshape(-1, 2).T
    owners, starts, sizes = split.runs(starts, ends - starts)
    ranges = list(zip(starts.tolist(), (starts + sizes).tolist(), strict=True))
    by_shard = defaultdict(list)
    for number, (start, end) in enumerate(ranges):
        for shard in split.shards.overlapping(start, end):
            by_shard[shard].append(number)
    for shard, numbers in sorted(by_shard.items()):
        for number, found in zip(numbers, places_in(split, shard, [ranges[n] for n in numbers]), strict=True):
            held[owners[number]] |= {place["start"]: (place, origin) for place, origin in found}
    everything = {start: entry for row in held for start, entry in row.items()}
    documents = dict(zip(everything, _with_texts(split, list(everything.values())), strict=True))
    return [[documents[start] for start in row] for row in held]


def source_texts(
    dataset: Contents, rows: Iterable[tuple[int, int, str]]
) -> dict[tuple[int, int], tuple[str, TextFrom]]:
    """The texts that the store or a file still has, by origin and row. `rows` gives each one's origin, row and hash."""
    by_origin: dict[int, Wanted] = defaultdict(dict)
    for number, row, digits in rows:
        by_origin[number][row] = int(digits, 16)
    texts: dict[tuple[int, int], tuple[str, TextFrom]] = {}
    for number, wanted in by_origin.items():
        origin = dataset.origins[number]
        later = [o for o in dataset.origins[number + 1 : number + 100] if o["source"] == origin["source"]]
        for row, text, where in _from_store(dataset.store, origin, later, wanted):
            texts[number, row] = text, where
        if rest := {row: value for row, value in wanted.items() if (number, row) not in texts}:
            for row, text in _from_file(origin, dataset.artifact.params["recipe"], rest):
                texts[number, row] = text, "original file"
    return {place: (_shown(text, by_origin[place[0]][place[1]]), where) for place, (text, where) in texts.items()}


def _shown(text: str, value: int) -> str:
    """A text as it is shown. For a conversation that is its messages alone, which give its hash."""
    first_line = text.partition("\n")[0]
    return first_line if document_hash(first_line) == value else text


def _with_texts(split: Span, places: list[tuple[Place, int]]) -> list[Document]:
    dataset = split.contents()
    texts = source_texts(dataset, [(origin, place["row"], place["hash"]) for place, origin in places])
    encoder = cache(lambda: stored_encoder(dataset))

    pages = pages_of(dataset, [(origin, place["row"], int(place["hash"], 16)) for place, origin in places])

    def document(place: Place, origin: int) -> Record:
        if found := texts.get((origin, place["row"])):
            text, text_from = found
        else:
            text = encoder().decode(_ids(split, place["start"], place["start"] + place["length"]))
            text_from = "decoded ids"
        return {**place, **pages.get((origin, place["row"]), {}), "text": text, "text_from": text_from}

    signals = signals_of(dataset, places)
    documents = [cast(Document, {**document(*entry), **own}) for entry, own in zip(places, signals, strict=True)]
    _add_earlier_places(dataset, documents)
    return documents


def _add_earlier_places(dataset: Contents, documents: list[Document]) -> None:
    by_file = defaultdict(list)
    for document in documents:
        by_file[document["file"]].append(document)
    for file, own in by_file.items():
        found = read_from(dataset.store, dataset.artifact, file, [document["row"] for document in own])
        for document, earlier in zip(own, found, strict=True):
            if earlier:
                document["read_from"] = earlier


def text_before_edits(dataset: Contents, place: Place) -> str | None:
    """A document's text as its source's edits got it.

    It is None if neither the store nor its file has that any more, or if the edits took a forgotten text out of it.
    """
    text = None if place.get("barred") else _unedited_text(dataset, place)
    if text and are_forgotten(dataset.store, [text])[0]:
        return None
    return text


def _unedited_text(dataset: Contents, place: Place) -> str | None:
    recipe = dataset.artifact.params["recipe"]
    source = sources_in(recipe)[place["source"]]
    names = [(origin["source"], origin["file"]) for origin in dataset.origins]
    number, row = names.index((place["source"], place["file"])), place["row"]
    if not source.get("edit"):
        found = source_texts(dataset, [(number, row, place["hash"])])
        return found[number, row][0] if found else None
    if not (earlier := unedited(dataset, (number, row, int(place["hash"], 16)))):
        return None
    from_file = [] if earlier.text else _from_file(dataset.origins[number], recipe, {row: earlier.identity})
    text = earlier.text or next((text for _, text in from_file), None)
    return text and _shown(text, earlier.identity)


def _ids(split: Span, start: int, end: int) -> list[int]:
    """A document's ids. Remote ones are read by range, so that one document does not cost the fetch of a shard."""
    if not split.shards.is_fetched:
        return list(split.shards.read(start, end).tolist())
    return [value for _, ids in ids_by_range(split, start, end) for value in ids.tolist()]


def _from_store(
    store: Store, origin: Origin, later: list[Origin], wanted: Wanted
) -> Iterator[tuple[int, str, TextFrom]]:
    """The wanted rows that the store's tables have. `later` are the source's next files, where a join may end."""
    slices = [piece for each in (origin, *later) for piece in each["slices"]]
    by_slice: dict[int, Wanted] = defaultdict(dict)
    for row, value in wanted.items():
        by_slice[slice_number(origin, row)][row] = value
    for first, rows in by_slice.items():
        # A joined document is kept with the piece in which it ends.
        for artifact_id in dict.fromkeys(found for piece in slices[first:] for found in piece["documents"]):
            joined = is_joined(store, artifact_id)
            with suppress(TokenloomError):
                for value, text in _stored_texts(store, artifact_id, list(rows.values())):
                    for row in [row for row in rows if rows[row] == value]:
                        del rows[row]
                        yield row, text, _stored_as(origin, joined)
            if not rows or not joined:
                break


def _stored_as(origin: Origin, joined: bool) -> TextFrom:
    if "://" in origin["file"] and not origin["file"].startswith(SCHEME):
        return "download"
    return "joined rows" if joined else "stored text"


def _stored_texts(store: Store, artifact_id: str, hashes: list[int]) -> Iterator[tuple[int, str]]:
    artifact = read_manifest(store, artifact_id)
    if artifact and DOCUMENTS in artifact.files:
        parquet = open_table(store.files, artifact.files[DOCUMENTS])
        for group in parquet.groups:
            keys = parquet.read_group(group, ["hash", "fate"])
            stored = to_numpy(keys["hash"])
            hits = np.isin(stored, np.array(hashes, np.uint64)) & (to_numpy(keys["fate"]) == Reason.KEPT)
            texts = parquet.read_group(group, ["text"])["text"] if hits.any() else []
            for at in np.flatnonzero(hits).tolist():
                if text := texts[at].as_py():  # a row of ids has none
                    yield int(stored[at]), text


def _from_file(origin: Origin, recipe: Record, wanted: Wanted) -> list[tuple[int, str]]:
    """The wanted rows of a local file that still have their hashes."""
    source = sources_in(recipe)[origin["source"]]
    reading = Reading.of_keys({**source, "where": None})  # an earlier release may have let through what is refused now
    if reading.extract or any(each["kind"] == "pages" for each in origin["slices"]):  # a query extracts nothing
        return []
    if "://" in origin["path"] or reading.transform or reading.ids_field or reading.split_at_id is not None:
        return []
    found: dict[int, str] = {}
    for slices in (_recorded_slices, _slices_now):  # the second serves a file that has been edited, or is compressed
        rest = {row: value for row, value in wanted.items() if row not in found}
        with suppress(TokenloomError, OSError, IndexError):  # the last: a recorded row group that is gone
            file = local_file(origin["path"])
            with reading_errors(file):
                for piece in slices(origin, file, reading, rest) if rest else ():
                    rows = completed(_rows(piece, file, reading, rest), piece, reading, origin.get("below", ""))
                    found |= _matching_rows(rows, piece.first_row, reading, rest)
    return list(found.items())


def _recorded_slices(origin: Origin, file: InputFile, reading: Reading, wanted: Wanted) -> Iterator[Slice]:
    """The slices that held the wanted rows when the version was built."""
    for number in {slice_number(origin, row) for row in wanted}:
        if (piece := origin["slices"][number])["at"]:
            yield Slice(piece["kind"], piece["digest"], 1 << 20, piece["first_row"], at=piece["at"])


def _slices_now(origin: Origin, file: InputFile, reading: Reading, wanted: Wanted) -> Iterator[Slice]:
    """The slices that hold the wanted rows in the file as it is now."""
    member = origin["file"].removeprefix(origin["path"]).removeprefix("::")
    before = None
    with closing(cut_files([file], reading, 0)) as pieces:
        for piece in (piece for slices in pieces for piece in slices if piece.member == member):
            if before and any(before.first_row <= row < piece.first_row for row in wanted):
                yield before
            if piece.first_row > max(wanted):
                return
            before = piece
    if before:
        yield before


def _rows(piece: Slice, file: InputFile, reading: Reading, wanted: Wanted) -> Rows:
    """A slice's rows. Where rows are lines, only the wanted ones are parsed."""
    if piece.kind in ("jsonl", "lines"):
        lines, passed = lines_of(piece, file), 0
        for number in sorted(row - piece.first_row for row in wanted if row >= piece.first_row):
            line = next(islice(lines, number - passed, None), b"")
            passed = number + 1
            yield from ((number, row) for _, row in formats.read(replace(piece, data=line), file, reading))
    elif piece.kind != SKIPPED:
        yield from formats.read(piece, file, reading)


def _matching_rows(rows: Rows, first_row: int, reading: Reading, wanted: Wanted) -> dict[int, str]:
    extract = extractor(reading)
    last = max(wanted)
    found = {}
    for in_slice, row in rows:
        number = first_row + in_slice
        if number in wanted and isinstance(row, dict):
            text = extract(row)
            if isinstance(text, str) and document_hash(text) == wanted[number]:
                found[number] = without_surrogates(text)
        if number >= last:
            break
    return found
