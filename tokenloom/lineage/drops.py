"""Why a row is in neither split: from each piece's holdout, which lists the rows that it dropped."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, compress, takewhile
from typing import Any, NamedTuple, cast

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom.errors import DamagedError
from tokenloom.lineage.answers import DroppedRow, Match, Measured
from tokenloom.lineage.failures import failure
from tokenloom.lineage.field_values import stored_fields
from tokenloom.lineage.querying import Leaders, Query
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Manifests, read_file
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.contents import Contents
from tokenloom.storage.holdouts import HeldOutPiece, manifest_of, pieces_of
from tokenloom.storage.layout import DROPPED, IDS, ITEMS, ROWS, SKIPPED_ROWS, Origin
from tokenloom.storage.reasons import Reason, reason_name
from tokenloom.storage.rows import DOCUMENT, placed
from tokenloom.storage.signals import signals_at
from tokenloom.storage.tables import Columns
from tokenloom.storage.trained import trained_before
from tokenloom.tokenizing.encoder import stored_encoder
from tokenloom.tracing.forgotten import are_forgotten
from tokenloom.tracing.pasts import pages_of
from tokenloom.tracing.places import as_measured, line_of
from tokenloom.tracing.texts import source_texts

_COPIES = ("duplicate", "validation_copy", "near_duplicate", "other_side")
_BY_EARLIER_VERSIONS = ("not_fresh", "other_side")
_PASSED = [Reason.DUPLICATE, Reason.VALIDATION_COPY, Reason.NEAR_DUPLICATE, Reason.NOT_FRESH, Reason.NOT_TAKEN]


class Drop(NamedTuple):
    """One row that a build left out."""

    piece: HeldOutPiece
    reason: str
    values: dict[str, int]  # its row of the holdout's table

    @property
    def place(self) -> tuple[int, int]:
        """Its origin, and its row there."""
        return self.values["origin"], self.values["row"]


class Drops:
    """The rows that one version's build left out. A version in format 1 keeps only counts, so it has no pieces."""

    def __init__(self, dataset: Contents, manifests: Manifests) -> None:
        self._dataset, self._manifests, self._files = dataset, manifests, dataset.store.files

    @cached_property
    def pieces(self) -> list[HeldOutPiece]:
        """The version's pieces, in the order in which copies were looked for."""
        pieces = pieces_of(self._dataset, self._manifests)
        self._manifests.get(piece.holdout_id for piece in pieces)  # at once, which a remote store needs
        sources = self._dataset.artifact.params["recipe"]["sources"]
        first_read = {each["name"] for each in sources if each.get("validation_only")}
        return sorted(pieces, key=lambda piece: piece.source not in first_read)

    def manifest(self, name: str) -> Artifact:
        return manifest_of(self._dataset, self._manifests, name)

    def rows(self, piece: HeldOutPiece) -> Columns:
        """A piece's table of dropped rows, with their origins and rows numbered as the version has them."""
        found = tables.read_columns(self._files, piece.holdout.files[DROPPED])
        found["origin"], found["row"] = placed(found["origin"], found["row"], piece.places, piece.first_origin)
        return found

    def where(self, chosen: Callable[[Columns], NDArray[np.bool_]]) -> list[Drop]:
        tabled = ((piece, self.rows(piece)) for piece in self.pieces if DROPPED in piece.holdout.files)
        return [_drop(piece, rows, at) for piece, rows in tabled for at in np.flatnonzero(chosen(rows))]

    def first(self, quotas: Counter[tuple[str, str]], query: Query | None = None) -> list[Drop]:
        """The first rows that the query lets through, up to the quota of each source and reason."""
        found: list[Drop] = []
        for piece in self.pieces:
            if wanted := [name for name in piece.holdout.meta["dropped"] if quotas[piece.source, name]]:
                rows = self.rows(piece)
                matching = query.search(piece, rows["position"], rows["hash"]).matching if query else True
                for number in np.unique(rows["fate"]).tolist():
                    if (name := reason_name(number, piece.holdout.meta["labels"])) in wanted:
                        some = np.flatnonzero((rows["fate"] == number) & matching)[: quotas[piece.source, name]]
                        found += [_drop(piece, rows, at) for at in some]
                        quotas[piece.source, name] -= len(some)
        return sorted(found, key=lambda drop: drop.place)

    def searched(
        self, query: Query, keys: Collection[tuple[str, str]], limit: int
    ) -> tuple[Counter[tuple[str, str]], list[Drop]]:
        """How many rows the query lets through for each of these sources and reasons, and the first in its order."""
        counts, leaders = Counter[tuple[str, str]](), Leaders[Drop](query, limit)
        for piece in self.pieces:
            if not any((piece.source, name) in keys for name in piece.holdout.meta["dropped"]):
                continue
            rows, labels = self.rows(piece), piece.holdout.meta["labels"]
            names = {number: reason_name(number, labels) for number in np.unique(rows["fate"]).tolist()}
            is_wanted = np.isin(rows["fate"], [number for number in names if (piece.source, names[number]) in keys])
            rows = {name: column[is_wanted] for name, column in rows.items()}
            found = query.search(piece, rows["position"], rows["hash"], limit)
            for number, count in zip(*np.unique(rows["fate"][found.matching], return_counts=True), strict=True):
                counts[piece.source, names[int(number)]] += int(count)
            leaders.add((values, _drop(piece, rows, at)) for values, at in found.first)
        return counts, leaders.items()

    def described(self, drops: list[Drop], *, texts: bool) -> list[DroppedRow]:
        """The rows as an answer gives them. A barred one has no text, fields or signals."""
        barred = set(barred_hashes(self._dataset.store))
        barred |= {drop.values["hash"] for drop in drops if drop.reason == "barred"}
        with_text = [drop for drop in drops if drop.values["hash"] and drop.values["hash"] not in barred]
        found = self.texts(with_text) if texts else {}
        barred |= self._forgotten(drops, found)
        unbarred = [drop for drop in drops if drop.values["hash"] not in barred]

        originals = self._originals({drop.values["match"] for drop in drops if drop.reason in _COPIES})
        by_versions = [drop.values for drop in drops if drop.reason in _BY_EARLIER_VERSIONS]
        earlier = self._earlier({values[name] for values in by_versions for name in ("hash", "match")})
        fields = self._fields(unbarred, barred)
        signals = _signals(unbarred)
        items = self._items(drops)
        pages = pages_of(self._dataset, [(value["origin"], value["row"], value["hash"]) for _, _, value in unbarred])
        rows = []
        for piece, reason, value in drops:
            place = value["origin"], value["row"]
            digits = f"{value['hash']:016x}" if value["hash"] else None
            where = place_of(self._dataset.origins[value["origin"]], value["row"])
            row = cast(DroppedRow, {"ref": self._dataset.ref, **where, "hash": digits, "reason": reason})
            if texts:
                row["text"] = None if value["hash"] in barred else found.get(place)
            if reason == "bad_row" and (fault := self._faults.get((where["source"], where["file"], where["row"]))):
                row["fault"] = fault
            row.update(pages.get(place, {}))  # type: ignore[typeddict-item]
            if place in fields:
                row["fields"] = fields[place]
            row.update(signals.get(place, Measured(signals={})))  # type: ignore[typeddict-item]
            if value["hash"] in barred:
                row["barred"] = True
            if failed := failure(piece, reason, row["signals"]):
                row["failed"] = failed
            match = originals.get(value["match"]) if reason in _COPIES else items.get(place)
            if reason in _BY_EARLIER_VERSIONS:
                match = earlier.get(value["hash"]) or match or earlier.get(value["match"])  # the last, if it is near
            if match:
                row["matches"] = match
            rows.append(row)
        return rows

    def _forgotten(self, drops: list[Drop], texts: dict[tuple[int, int], str]) -> set[int]:
        """The hashes of those whose text a bar takes. `forget` has not seen a row that the store never held."""
        known = {drop.values["hash"]: texts[drop.place] for drop in drops if drop.place in texts}
        return set(compress(known, are_forgotten(self._dataset.store, list(known.values()))))

    @cached_property
    def _faults(self) -> dict[tuple[str, str, int], str]:
        """What was wrong with each bad row, by its source, file and row."""
        file = self._dataset.artifact.files.get(SKIPPED_ROWS)
        reports = map(orjson.loads, read_file(self._files, file).splitlines() if file else [])
        return {(each["source"], each["file"], each["row"]): each["reason"] for each in reports}

    def texts(self, drops: list[Drop]) -> dict[tuple[int, int], str]:
        """The rows' texts by place, barred ones too: from the store or the file, or else from the ids."""
        wanted = [(value["origin"], value["row"], f"{value['hash']:016x}") for _, _, value in drops]
        found = {place: text for place, (text, _) in source_texts(self._dataset, wanted).items()}
        tokenized = [drop for drop in drops if drop.values["length"] and drop.place not in found]
        return found | self._decoded(tokenized) if tokenized else found

    def _decoded(self, drops: list[Drop]) -> dict[tuple[int, int], str]:
        """The texts that the rows' ids give, by place."""
        encoder = stored_encoder(self._dataset)
        found = {}
        for drop in drops:
            start = drop.values["offset"] * encoder.dtype.itemsize
            size = drop.values["length"] * encoder.dtype.itemsize
            with suppress(FileNotFoundError):  # gc frees the ids of a piece that holds a barred document
                ids = self.manifest(drop.piece.holdout.inputs[0]).files[IDS]
                data = self._files.read(ids.path, start, start + size)
                if len(data) == size:
                    found[drop.place] = encoder.decode(np.frombuffer(data, encoder.dtype).tolist())
        return found

    def _fields(self, drops: list[Drop], barred: set[int]) -> dict[tuple[int, int], dict[str, Any]]:
        """The rows' kept fields, by place. A row that gave no text is barred by the hash that its fields have."""
        found = {}
        for piece, positions, places in _by_piece(drops) if "fields" in self._dataset.artifact.meta else ():
            with suppress(DamagedError):
                for place, kept in zip(places, stored_fields(piece, positions, barred).to_pylist(), strict=True):
                    if kept:
                        found[place] = json.loads(kept)
        return found

    def _items(self, drops: list[Drop]) -> dict[tuple[int, int], Match]:
        """The benchmark's item that each contaminated row overlaps, by the row's place."""
        found = {}
        for each in self._dataset.artifact.params.get("benchmarks", []):
            if own := [value for _, reason, value in drops if reason == f"contaminated:{each['name']}"]:
                items = tables.read_columns(self._files, self.manifest(each["artifact"]).files[ITEMS])
                for value in own:
                    file, row, line = (int(items[name][value["match"]]) for name in ("file", "row", "line"))
                    found[value["origin"], value["row"]] = Match(
                        source=each["name"],
                        benchmark=each["name"],
                        file=each["files"][file],
                        row=row,
                        line=line or None,
                    )
        return found

    def _originals(self, hashes: set[int]) -> dict[int, Match]:
        """Where each of these hashes first came through the rules, whether it stayed or not."""
        found: dict[int, Match] = {}
        for piece in self.pieces:
            if not len(wanted := np.array(sorted(hashes - found.keys()), np.uint64)):
                break
            parts = []
            if file := piece.holdout.files.get(ROWS):
                kept = np.frombuffer(read_file(self._files, file), DOCUMENT)
                parts.append((*placed(kept["origin"], kept["row"], piece.places, piece.first_origin), kept["hash"]))
            if DROPPED in piece.holdout.files:
                rows = self.rows(piece)
                passed = np.isin(rows["fate"], _PASSED)
                parts.append((rows["origin"][passed], rows["row"][passed], rows["hash"][passed]))
            for origin, row, value in sorted(hit for part in parts for hit in _among(wanted, *part)):
                found.setdefault(value, Match(**place_of(self._dataset.origins[origin], row), hash=f"{value:016x}"))
        return found

    def _earlier(self, hashes: set[int]) -> dict[int, Match]:
        """Where the versions under `fresh_from` hold these hashes."""
        found: dict[int, Match] = {}
        store, wanted = self._dataset.store, np.array(sorted(hashes), np.uint64)
        for earlier in trained_before(store, self._dataset.artifact) if hashes else ():
            origins = orjson.loads(read_file(self._files, earlier.origins))
            indexes = chain(earlier.indexes, *earlier.held_out.values())
            for file in takewhile(lambda _: len(found) < len(hashes), indexes):
                index = tables.read_columns(self._files, file, ["origin", "row", "hash"])
                for origin, row, value in _among(wanted, index["origin"], index["row"], index["hash"]):
                    found.setdefault(
                        value, Match(**place_of(origins[origin], row), hash=f"{value:016x}", ref=earlier.ref)
                    )
        return found


def _drop(piece: HeldOutPiece, rows: Columns, at: int | np.intp) -> Drop:
    values = {name: int(column[at]) for name, column in rows.items()}
    return Drop(piece, reason_name(values["fate"], piece.holdout.meta["labels"]), values)


def _by_piece(drops: list[Drop]) -> Iterator[tuple[HeldOutPiece, NDArray[np.int64], list[tuple[int, int]]]]:
    """Each piece, with the positions of its drops, and their origins and rows."""
    grouped: dict[HeldOutPiece, list[dict[str, int]]] = defaultdict(list)
    for piece, _, value in drops:
        grouped[piece].append(value)
    for piece, values in grouped.items():
        positions = np.array([value["position"] for value in values], np.int64)
        yield piece, positions, [(value["origin"], value["row"]) for value in values]


def _signals(drops: list[Drop]) -> dict[tuple[int, int], Measured]:
    return {
        place: as_measured(found)
        for piece, positions, places in _by_piece(drops)
        for place, found in zip(places, signals_at(piece, positions), strict=True)
    }


def _among(wanted: NDArray[np.uint64], *columns: NDArray[Any]) -> Iterator[tuple[int, ...]]:
    """The rows of these columns whose last value, a hash, is wanted."""
    hits = np.isin(columns[-1], wanted)
    return zip(*(column[hits].tolist() for column in columns), strict=True)


def place_of(origin: Origin, row: int) -> Match:
    return Match(source=origin["source"], file=origin["file"], row=row, line=line_of(origin, row))
