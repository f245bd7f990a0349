"""Why a row is in neither split: from each piece's holdout, which lists the rows that it dropped."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, takewhile
from typing import Any, NamedTuple, cast

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom.errors import DamagedError, UsageError, at_least, suggestion
from tokenloom.lineage.answers import Dropped, DroppedRow, Match
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Manifests, read_file
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.contents import Contents, open_ref
from tokenloom.storage.layout import DROPPED, FIELDS, IDS, ITEMS, PIECES, ROWS, SKIPPED_ROWS, Origin
from tokenloom.storage.reasons import FIRST_LABEL, Reason, reason_name
from tokenloom.storage.rows import DOCUMENT, Places, placed
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.storage.tables import Columns
from tokenloom.storage.trained import trained_before
from tokenloom.tokenizing.encoder import stored_encoder
from tokenloom.tracing.pasts import pages_of
from tokenloom.tracing.texts import source_texts

_COPIES = ("duplicate", "validation_copy", "near_duplicate", "other_side")
_BY_EARLIER_VERSIONS = ("not_fresh", "other_side")
_PASSED = [Reason.DUPLICATE, Reason.VALIDATION_COPY, Reason.NEAR_DUPLICATE, Reason.NOT_FRESH, Reason.NOT_TAKEN]


class HeldOutPiece(NamedTuple):
    source: str
    holdout: Artifact
    places: Places
    first_origin: int


class _Drop(NamedTuple):
    piece: HeldOutPiece
    reason: str
    values: dict[str, int]  # its row of the holdout's table


class Drops:
    """One version's. The first release kept only counts, so its versions have no pieces."""

    def __init__(self, dataset: Contents, manifests: Manifests) -> None:
        self._dataset, self._manifests, self._files = dataset, manifests, dataset.store.files

    @cached_property
    def pieces(self) -> list[HeldOutPiece]:
        """In the order in which copies were looked for."""
        artifact, pieces, before = self._dataset.artifact, [], 0
        for source in artifact.meta["sources"]:
            if "selection" in source:
                selected = self.manifest(source["selection"])
                listed = orjson.loads(read_file(self._files, selected.files[PIECES]))["places"]
                holdouts = selected.inputs[: len(listed)]  # the searches follow them
                self._manifests.get(holdouts)
                for name, (places, first) in zip(holdouts, listed, strict=True):
                    pieces.append(HeldOutPiece(source["name"], self.manifest(name), places, before + first))
                before += selected.params["origins"]
        first_read = {each["name"] for each in artifact.params["recipe"]["sources"] if each.get("validation_only")}
        return sorted(pieces, key=lambda piece: piece.source not in first_read)

    def manifest(self, name: str) -> Artifact:
        if not (found := self._manifests.get([name])[name]):
            raise DamagedError(f"{self._dataset.ref} has lost the manifest of {name}: build its recipe again")
        return found

    def rows(self, piece: HeldOutPiece) -> Columns:
        found = tables.read_columns(self._files, piece.holdout.files[DROPPED])
        found["origin"], found["row"] = placed(found["origin"], found["row"], piece.places, piece.first_origin)
        return found

    def where(self, chosen: Callable[[Columns], NDArray[np.bool_]]) -> list[_Drop]:
        tabled = ((piece, self.rows(piece)) for piece in self.pieces if DROPPED in piece.holdout.files)
        return [_drop(piece, rows, at) for piece, rows in tabled for at in np.flatnonzero(chosen(rows))]

    def first(self, quotas: Counter[tuple[str, str]]) -> list[_Drop]:
        """So many for each source and reason."""
        found: list[_Drop] = []
        for piece in self.pieces:
            if wanted := [name for name in piece.holdout.meta["dropped"] if quotas[piece.source, name]]:
                rows = self.rows(piece)
                for number in np.unique(rows["fate"]).tolist():
                    if (name := reason_name(number, piece.holdout.meta["labels"])) in wanted:
                        some = np.flatnonzero(rows["fate"] == number)[: quotas[piece.source, name]]
                        found += [_drop(piece, rows, at) for at in some]
                        quotas[piece.source, name] -= len(some)
        return sorted(found, key=lambda drop: (drop.values["origin"], drop.values["row"]))

    def described(self, drops: list[_Drop], *, texts: bool) -> list[DroppedRow]:
        barred = set(barred_hashes(self._dataset.store))
        originals = self._originals({drop.values["match"] for drop in drops if drop.reason in _COPIES})
        by_versions = [drop.values for drop in drops if drop.reason in _BY_EARLIER_VERSIONS]
        earlier = self._earlier({values[name] for values in by_versions for name in ("hash", "match")})
        barred |= {drop.values["hash"] for drop in drops if drop.reason == "barred"}
        shown = [drop for drop in drops if drop.values["hash"] and drop.values["hash"] not in barred]
        found = self._texts(shown) if texts else {}
        fields, items = self._fields([drop for drop in drops if drop.values["hash"] not in barred]), self._items(drops)
        unbarred = [drop.values for drop in drops if drop.values["hash"] not in barred]
        pages = pages_of(self._dataset, [(each["origin"], each["row"], each["hash"]) for each in unbarred])
        rows = []
        for _, reason, value in drops:
            place = value["origin"], value["row"]
            digits = f"{value['hash']:016x}" if value["hash"] else None
            where = place_of(self._dataset.origins[value["origin"]], value["row"])
            row = cast(DroppedRow, {"ref": self._dataset.ref, **where, "hash": digits, "reason": reason})
            if texts:
                row["text"] = found.get(place)
            if reason == "bad_row" and (fault := self._faults.get((where["source"], where["file"], where["row"]))):
                row["fault"] = fault
            row.update(pages.get(place, {}))  # type: ignore[typeddict-item]
            if place in fields:
                row["fields"] = fields[place]
            match = originals.get(value["match"]) if reason in _COPIES else items.get(place)
            if reason in _BY_EARLIER_VERSIONS:
                match = earlier.get(value["hash"]) or match or earlier.get(value["match"])  # the last, if it is near
            if match:
                row["matches"] = match
            rows.append(row)
        return rows

    @cached_property
    def _faults(self) -> dict[tuple[str, str, int], str]:
        file = self._dataset.artifact.files.get(SKIPPED_ROWS)
        reports = map(orjson.loads, read_file(self._files, file).splitlines() if file else [])
        return {(each["source"], each["file"], each["row"]): each["reason"] for each in reports}

    def _texts(self, drops: list[_Drop]) -> dict[tuple[int, int], str]:
        """From the download or the file, or else from the ids, if it was tokenized."""
        wanted = [(value["origin"], value["row"], f"{value['hash']:016x}") for _, _, value in drops]
        found = {place: text for place, (text, _) in source_texts(self._dataset, wanted).items()}
        rest = [
            drop for drop in drops if drop.values["length"] and (drop.values["origin"], drop.values["row"]) not in found
        ]
        encoder, kind = rest and stored_encoder(self._dataset), np.dtype(self._dataset.version.dtype).newbyteorder("<")
        for piece, _, value in rest:
            start, end = (kind.itemsize * at for at in (value["offset"], value["offset"] + value["length"]))
            with suppress(FileNotFoundError):  # gc frees the ids of a piece that holds a barred document
                data = self._files.read(self.manifest(piece.holdout.inputs[0]).files[IDS].path, start, end)
                if encoder and len(data) == end - start:
                    found[value["origin"], value["row"]] = encoder.decode(np.frombuffer(data, kind).tolist())
        return found

    def _fields(self, drops: list[_Drop]) -> dict[tuple[int, int], dict[str, Any]]:
        found, positions = {}, dict[str, dict[int, Any]]()
        for piece, _, value in drops if "fields" in self._dataset.artifact.meta else ():
            if (name := piece.holdout.inputs[0]) not in positions:
                positions[name] = {}
                with suppress(DamagedError, KeyError):
                    table = tables.open_table(self._files, self.manifest(name).files[FIELDS]).read()
                    positions[name] = dict(zip(table["position"].to_pylist(), table["fields"].to_pylist(), strict=True))
            if kept := positions[name].get(value["position"]):
                found[value["origin"], value["row"]] = json.loads(kept)
        return found

    def _items(self, drops: list[_Drop]) -> dict[tuple[int, int], Match]:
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
        """Where each first came through the rules, whether it stayed or not."""
        found: dict[int, Match] = {}
        for piece in self.pieces:
            if not len(wanted := np.array(sorted(hashes - found.keys()), np.uint64)):
                break
            parts = []
            if file := piece.holdout.files.get(ROWS):
                kept = np.frombuffer(read_file(self._files, file), DOCUMENT)
                parts.append((*placed(kept["origin"], kept["row"], piece.places, piece.first_origin), kept["hash"]))
            if DROPPED in piece.holdout.files:
                passed = np.isin((rows := self.rows(piece))["fate"], _PASSED)
                parts.append((rows["origin"][passed], rows["row"][passed], rows["hash"][passed]))
            for origin, row, value in sorted(hit for part in parts for hit in _among(wanted, *part)):
                found.setdefault(value, Match(**place_of(self._dataset.origins[origin], row), hash=f"{value:016x}"))
        return found

    def _earlier(self, hashes: set[int]) -> dict[int, Match]:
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


def _drop(piece: HeldOutPiece, rows: Columns, at: int | np.intp) -> _Drop:
    values = {name: int(column[at]) for name, column in rows.items()}
    return _Drop(piece, reason_name(values["fate"], piece.holdout.meta["labels"]), values)


def _among(wanted: NDArray[np.uint64], *columns: NDArray[Any]) -> Iterator[tuple[int, ...]]:
    hits = np.isin(columns[-1], wanted)
    return zip(*(column[hits].tolist() for column in columns), strict=True)


def place_of(origin: Origin, row: int) -> Match:
    return Match(source=origin["source"], file=origin["file"], row=row, line=row + 1 if origin["lined"] else None)


def dropped(
    ref: str, *, source: str | None = None, reason: str | None = None, limit: int = 20, store: StoreUrl = None
) -> Dropped:
    """Up to `limit` rows that a version's build read and left out: the first of each source and reason, in turn.

    `reason` may be the start of several, such as quality or quality:gopher.
    """
    at_least(0, limit=limit)
    dataset = open_ref(Store.open(store), ref)
    if source not in (None, *dataset.sources):
        names = dataset.sources
        raise UsageError(f'there is no source "{source}"{suggestion(source or "", names)}; they are {", ".join(names)}')
    sources = [each for each in dataset.artifact.meta["sources"] if source in (None, each["name"])]
    if limit and not all("selection" in each for each in sources):
        raise UsageError(
            f"{dataset.ref} was built by the first release, which kept only counts of dropped rows: "
            "build its recipe under another name, which tokenizes nothing again"
        )
    drops = Drops(dataset, Manifests(dataset.store))
    if reason:
        labels = {label: None for piece in drops.pieces for label in piece.holdout.meta["labels"]}
        known = [*(reason_name(each) for each in Reason if 0 < each < FIRST_LABEL), "skipped", *labels]
        if not any(_is_under(name, reason) for name in [*known, "language", "quality", "contaminated"]):
            raise UsageError(f'there is no reason "{reason}"{suggestion(reason, known)}; they are {", ".join(known)}')
    counts = {
        (each["name"], name): count
        for each in sources
        for name, count in each["dropped"].items()
        if count and _is_under(name, reason or name)
    }
    totals, quotas = Counter[str](), Counter[tuple[str, str]]()
    listed = sorted((count, key) for key, count in counts.items() if key[1] != "skipped")  # those are never parsed
    for number, (count, key) in enumerate(listed):  # what a rare reason leaves goes to the commoner ones
        quotas[key] = min(count, (limit - quotas.total()) // (len(listed) - number))
    for (_, name), count in counts.items():
        totals[name] += count
    found = drops.described(drops.first(quotas), texts=True)
    return Dropped(ref=dataset.ref, counts=dict(totals.most_common()), documents=found)


def _is_under(name: str, reason: str) -> bool:
    return name == reason or name.startswith((f"{reason}:", f"{reason}."))
