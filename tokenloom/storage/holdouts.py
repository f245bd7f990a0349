"""The pieces that a version's build read, each by its holdout, which leads to all that was learnt of the piece."""

from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.errors import DamagedError
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Manifests, read_file
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import DROPPED, INDEX, PIECES, ROWS, SPLITS, STORED_SIDES
from tokenloom.storage.rows import DOCUMENT, Places, RowRange, Rows, placed, read_rows
from tokenloom.storage.tables import Columns

_LOW_BITS = (1 << 20) - 1


@dataclass(frozen=True, eq=False)
class HeldOutPiece:
    """One piece of a version.

    Its rows have positions, from 0, by which all its tables go. Nothing is read until it is asked for.
    """

    dataset: Contents
    manifests: Manifests
    source: str
    holdout_id: str
    places: Places
    first_origin: int

    @property
    def holdout(self) -> Artifact:
        return self.manifest(self.holdout_id)

    @property
    def tokenized(self) -> Artifact:
        return self.manifest(self.holdout.inputs[0])

    @property
    def screened(self) -> Artifact | None:
        names = [name for name in self.holdout.inputs if name.startswith("screen/")]
        return self.manifest(names[0]) if names else None

    def manifest(self, name: str) -> Artifact:
        return manifest_of(self.dataset, self.manifests, name)

    def placed(self, rows: Columns | Rows) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The dataset's numbers for the `origin` and `row` in one of the piece's tables."""
        return placed(rows["origin"], rows["row"], self.places, self.first_origin)

    def index(self, *names: str) -> Columns:
        """These columns for each position, with its `origin` and `row` in the dataset."""
        found = tables.read_columns(self.dataset.store.files, self.tokenized.files[INDEX], ["origin", "row", *names])
        found["origin"], found["row"] = self.placed(found)
        return found

    def hashes(self) -> NDArray[np.uint64]:
        """The hash at each position."""
        return tables.read_columns(self.dataset.store.files, self.tokenized.files[INDEX], ["hash"])["hash"]

    def read(self, table: tables.Parquet, names: list[str]) -> pa.Table:
        """The `position`, `hash` and these columns of one of its tables. If it has every row, the first is known."""
        found = table.read(["hash", *names])
        is_whole = found.num_rows == self.tokenized.meta["rows"]
        positions = tables.to_arrow(np.arange(found.num_rows)) if is_whole else table.read(["position"])["position"]
        return found.add_column(0, "position", positions)

    def dropped(self, *names: str) -> Columns:
        """These columns of the rows that it dropped."""
        if file := self.holdout.files.get(DROPPED):
            return tables.read_columns(self.dataset.store.files, file, names)
        return {name: np.empty(0, np.uint64 if name == "hash" else np.int64) for name in names}

    def count(self, side: str) -> int:
        """How many documents it kept on one side."""
        return int(self.holdout.meta.get(side, {}).get("documents", 0))

    def kept(self, *sides: str) -> Rows:
        """Its documents on these sides, as the holdout lists them."""
        ranges, start = [], 0
        for side in STORED_SIDES:
            count = self.count(side)
            if count and side in sides:
                ranges.append(RowRange(self.holdout.files[ROWS].path, start, start + count))
            start += count
        return read_rows(self.dataset.store.files, ranges, DOCUMENT)

    def on_side(self, side: str, positions: NDArray[np.int64], hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Which of these rows it kept on that side.

        No text lies on two sides, so the few hashes that are held out tell the training documents too.
        """
        rows = self.holdout.meta["rows"]  # later ones lie past the budget
        is_kept = np.arange(rows + 1) < rows
        is_kept[self.dropped("position")["position"]] = False
        held_out = self.kept(*SPLITS[1:]) if side == "train" else self.kept(side)
        is_listed = _among(hashes, held_out["hash"])
        found: NDArray[np.bool_] = is_kept[np.minimum(positions, rows)] & (~is_listed if side == "train" else is_listed)
        return found


def _among(hashes: NDArray[np.uint64], few: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """As `np.isin`, which sorts them all. Here their lowest bits rule out nearly all of them first."""
    is_possible = np.zeros(_LOW_BITS + 1, np.bool_)
    is_possible[few.view(np.int64) & _LOW_BITS] = True
    found: NDArray[np.bool_] = is_possible[hashes.view(np.int64) & _LOW_BITS]
    possible, rising = hashes[found], np.sort(few)
    found[found] = rising.take(rising.searchsorted(possible), mode="clip") == possible
    return found


def manifest_of(dataset: Contents, manifests: Manifests, name: str) -> Artifact:
    if not (found := manifests.get([name])[name]):
        raise DamagedError(f"{dataset.ref} has lost the manifest of {name}: build its recipe again")
    return found


def pieces_of(dataset: Contents, manifests: Manifests) -> list[HeldOutPiece]:
    """A version's pieces, in the order of their origins and rows. Store format 1 lists none."""
    pieces, before = [], 0
    for source in dataset.artifact.meta["sources"]:
        if "selection" in source:
            selected = manifest_of(dataset, manifests, source["selection"])
            listed = orjson.loads(read_file(dataset.store.files, selected.files[PIECES]))["places"]
            holdouts = selected.inputs[: len(listed)]  # the searches follow them
            for name, (places, first) in zip(holdouts, listed, strict=True):
                pieces.append(HeldOutPiece(dataset, manifests, source["name"], name, places, before + first))
            before += selected.params["origins"]
    return pieces
