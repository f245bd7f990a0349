"""The records of forgotten texts, and the stored files that hold a barred document.

A record is named by its text's hash, and has no text. There is no way back.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import DamagedError, StoreError, StoreUnreachableError
from tokenloom.storage.artifacts import Artifact, File, Manifests, all_artifact_ids
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import BANDS, DOCUMENTS, FIELDS, IDS, INDEX, MEASURES, UNFINISHED, split_files, splits_of
from tokenloom.storage.reasons import Reason
from tokenloom.storage.store import MARKER, Record, Store, now
from tokenloom.storage.tables import read_columns
from tokenloom.waiting import spawn

DELETABLE = (IDS, DOCUMENTS, UNFINISHED, BANDS, FIELDS, MEASURES)  # the files that go if they hold a barred document
_PATIENCE = 20  # seconds to wait for the store
_RECORD = re.compile(r"barred/([0-9a-f]{16})\.json")

Hashes = NDArray[np.uint64]
_Part = tuple[Artifact, str]  # and the name of one of its files


def bar_path(document: int) -> str:
    return f"barred/{document:016x}.json"


def barred_hashes(store: Store) -> list[int]:
    return sorted(int(match[1], 16) for path in store.files.listing("barred") if (match := _RECORD.fullmatch(path)))


def refuse_without_store(contents: Contents) -> None:
    """Refuse to give the texts of a version that is read from the node's cache, while its store does not answer.

    Only the store knows the bars, and a folder that is not mounted would seem to have none.
    """
    if not contents.node.through_cache:
        return
    files = contents.store.files
    try:
        if spawn(lambda: files.entry(MARKER)).result(_PATIENCE):
            return
        reason = "there is no store there now"
    except TimeoutError:
        reason = f"it did not answer in {_PATIENCE} seconds"
    except StoreError as error:
        reason = str(error)
    raise StoreUnreachableError(
        f"cannot give the texts of {contents.ref}: only {files.describe()} knows which texts are barred, and it is "
        f"out of reach ({reason}). Ask where it can be read: for a batch, `tokenloom explain` takes the loader's state"
    )


def read_bars(store: Store) -> dict[int, list[int]]:
    """Each bar's hash, with its sample of runs of words. A bar that goes by the hash alone has an empty one."""
    hashes = barred_hashes(store)
    records = store.files.each(store.get, list(map(bar_path, hashes)))
    return {value: sample_in(record or {}) for value, record in zip(hashes, records, strict=True)}


def sample_in(record: Record) -> list[int]:
    return [int(run, 16) for run in record.get("runs", [])]


def bar(store: Store, document: int, reason: str, *, sample: Sequence[int] = (), taken_by: Sequence[int] = ()) -> None:
    """Write a document's bar.

    `taken_by` are the bars because of which this document has one, if it was not named itself.
    """
    record = {"created": now(), "reason": reason, "runs": _digits(sample), "taken_by": _digits(taken_by)}
    add_bar(store, document, record)


def _digits(hashes: Sequence[int]) -> list[str]:
    return [f"{value:016x}" for value in hashes]


def add_bar(store: Store, document: int, record: Record) -> None:
    """Write a bar's record. A bar that stands keeps its date and reason, and gains the sample if it had none."""
    if store.add(bar_path(document), record) or not record.get("runs"):
        return
    standing = store.get(bar_path(document)) or record
    if not standing.get("runs"):
        store.put(bar_path(document), standing | {"runs": record["runs"]})


def barred_in(artifacts: Iterable[Artifact]) -> list[int]:
    """The documents that these artifacts' jobs found to be barred, whether or not a record names them."""
    return sorted({int(value, 16) for each in artifacts for value in _findings(each)})


def bars_behind(store: Store, artifacts: list[Artifact]) -> dict[int, Record]:
    """The records of the bars that take any document which these artifacts' pieces have, kept or not."""
    heeded = {int(value, 16) for each in artifacts for value in _findings(each).values()}
    named = heeded | set(_read_in(store, artifacts, barred_hashes(store)))
    records = {value: store.get(bar_path(value)) or {} for value in named}
    causes = {int(value, 16) for record in records.values() for value in record.get("taken_by", [])}
    return records | {value: store.get(bar_path(value)) or {} for value in causes - named}


def _findings(artifact: Artifact) -> dict[str, str]:
    return artifact.meta.get("barred", {}) if artifact.step in ("bars", "documents", "join", "edit") else {}


def _has_kept(store: Store, table: File, documents: Hashes) -> bool:
    columns = read_columns(store.files, table, ["hash", "fate"])
    return bool(np.isin(columns["hash"][columns["fate"] == Reason.KEPT], documents).any())


def _has(store: Store, table: File, documents: Hashes) -> bool:
    return bool(np.isin(read_columns(store.files, table, ["hash"])["hash"], documents).any())


def _read_in(store: Store, artifacts: list[Artifact], documents: list[int]) -> list[int]:
    """Those of the documents that are among the rows of any of the tokenized pieces, kept or not."""
    wanted = np.array(documents, np.uint64)

    def among_rows(index: File) -> list[int]:
        return list(np.intersect1d(read_columns(store.files, index, ["hash"])["hash"], wanted).tolist())

    indexes = [each.files[INDEX] for each in artifacts if documents and each.step == "tokenize" and INDEX in each.files]
    return sorted(set(chain.from_iterable(store.files.each(among_rows, indexes))))


def dataset_holds(store: Store, dataset: Artifact, documents: list[int]) -> bool:
    indexes = [file for split in splits_of(dataset) for file in split_files(dataset, split, ".parquet")]
    wanted = np.array(documents, np.uint64)
    return bool(documents) and any(_has(store, file, wanted) for file in indexes)


def stored_artifacts(store: Store, manifests: Manifests) -> dict[str, Artifact]:
    return {name: each for name, each in manifests.get(all_artifact_ids(store)).items() if each}


def holders_of_barred(store: Store, manifests: Manifests) -> dict[str, list[File]]:
    """All that holds a document which a record names, or which a build has found to hold a forgotten text."""
    named = barred_hashes(store)
    stored = stored_artifacts(store, manifests) if named else {}
    return holders_among(store, stored, [*named, *barred_in(stored.values())])


def holders_among(store: Store, stored: dict[str, Artifact], documents: list[int]) -> dict[str, list[File]]:
    """The artifacts of pieces that hold any of the documents, or what was learnt of one, with the files that do."""
    wanted, earlier_stages = np.array(documents, np.uint64), _EarlierStages(stored)

    def held(artifact: Artifact) -> list[_Part]:
        found = [(artifact, name) for name in _files_holding(store, artifact, wanted)]
        with suppress(DamagedError):
            found += earlier_stages.holding(store, artifact, wanted)
        return found

    files: dict[str, list[File]] = {}
    for artifact, name in chain.from_iterable(store.files.each(held, list(stored.values()))):
        if (file := artifact.files.get(name)) and store.files.entry(file.path):
            files.setdefault(artifact.id, []).append(file)
    return {name: list(dict.fromkeys(held)) for name, held in files.items()}


def _files_holding(store: Store, artifact: Artifact, documents: Hashes) -> list[str]:
    names = []
    for table, with_it in ((INDEX, [IDS, BANDS]), (DOCUMENTS, [DOCUMENTS]), (UNFINISHED, [UNFINISHED])):
        with suppress(DamagedError):  # as for a table that gc has freed
            if table in artifact.files and _has_kept(store, artifact.files[table], documents):
                names += with_it
    for table in (FIELDS, MEASURES):
        with suppress(DamagedError):
            if table in artifact.files and _has(store, artifact.files[table], documents):
                names.append(table)
    return names


class _EarlierStages:
    """Finds a document where it lay before a join or an edit, even if that stage left it out."""

    def __init__(self, stored: dict[str, Artifact]) -> None:
        self._stored = stored
        self._by_open_rows: dict[str, list[Artifact]] = defaultdict(list)
        for artifact in stored.values():
            if file := artifact.files.get(UNFINISHED):
                self._by_open_rows[file.sha256].append(artifact)

    def holding(self, store: Store, join: Artifact, documents: Hashes) -> list[_Part]:
        if join.step == "edit" and DOCUMENTS in join.files:
            return self._before_edit(store, join, documents)
        if join.step != "join" or DOCUMENTS not in join.files:
            return []
        rows = read_columns(store.files, join.files[DOCUMENTS], ["hash", "origin", "row"])
        barred = np.isin(rows["hash"], documents)
        starts = zip(rows["origin"][barred].tolist(), rows["row"][barred].tolist(), strict=True)
        return [part for start in starts for part in self._rows_from(join, start)]

    def _before_edit(self, store: Store, edit: Artifact, documents: Hashes) -> list[_Part]:
        """The tables that had these documents before an edit.

        An edit keeps its rows in their places, so its input has the same ones under their earlier hashes.
        """
        barred = np.isin(read_columns(store.files, edit.files[DOCUMENTS], ["hash"])["hash"], documents)
        found: list[_Part] = []
        for earlier in filter(None, map(self._stored.get, edit.inputs)) if barred.any() else ():
            rows = read_columns(store.files, earlier.files[DOCUMENTS], ["hash", "fate"])
            if len(hashes := rows["hash"][barred & (rows["fate"] == Reason.KEPT)]):
                found += [(earlier, DOCUMENTS), (earlier, FIELDS), *self.holding(store, earlier, hashes)]
                found += self._tables_before(earlier) if earlier.step != "join" else []
        return found

    def _rows_from(self, join: Artifact, start: tuple[int, int]) -> Iterator[_Part]:
        """The tables with a joined document's rows: the join's input, and earlier ones if it began there."""
        pending, seen = [join], {join.id}
        while pending:
            join = pending.pop()
            yield from self._tables_before(join)
            if not join.params["places"] or start < tuple(join.params["places"][0]):
                earlier = self._by_open_rows.get(join.params["unfinished"], [])
                yield from ((each, UNFINISHED) for each in earlier)
                pending += [each for each in earlier if each.id not in seen]
                seen |= {each.id for each in earlier}

    def _tables_before(self, artifact: Artifact) -> Iterator[_Part]:
        for earlier in filter(None, map(self._stored.get, artifact.inputs)):
            yield from ((earlier, DOCUMENTS), (earlier, FIELDS))
            yield from self._tables_before(earlier)


def packs_holding(store: Store, manifests: Manifests, documents: list[int]) -> list[str]:
    """The packed shards that hold any of the documents, whether or not a version names them."""

    def holds(pack: Artifact) -> bool:
        with suppress(DamagedError):
            if (mix := mixes[pack.inputs[0]]) and all(store.files.entry(file.path) for file in pack.files.values()):
                return _has(store, mix.files[f"{pack.params['shard']}.parquet"], np.array(documents, np.uint64))
        return False

    packs = [each for each in manifests.get(all_artifact_ids(store)).values() if each and each.step == "pack"]
    mixes = manifests.get(pack.inputs[0] for pack in packs)
    return [pack.id for pack, held in zip(packs, store.files.each(holds, packs), strict=True) if held]
