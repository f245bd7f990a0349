"""Documents that no later build may use or store. Each has a record named by its hash; there is no way back."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from tokenloom.errors import DamagedError
from tokenloom.storage.artifacts import Artifact, File, Manifests, all_artifact_ids
from tokenloom.storage.layout import BANDS, DOCUMENTS, FIELDS, IDS, INDEX, MEASURES, UNFINISHED, split_files, splits_of
from tokenloom.storage.reasons import Reason
from tokenloom.storage.store import Store, now
from tokenloom.storage.tables import read_columns

DELETABLE = (IDS, DOCUMENTS, UNFINISHED, BANDS, FIELDS, MEASURES)  # the files that go if they hold a barred document
_RECORD = re.compile(r"barred/([0-9a-f]{16})\.json")


def bar_path(document: int) -> str:
    return f"barred/{document:016x}.json"


def barred_hashes(store: Store) -> list[int]:
    return sorted(int(match[1], 16) for path in store.files.listing("barred") if (match := _RECORD.fullmatch(path)))


def bar(store: Store, document: int, reason: str) -> bool:
    """Whether the document was not barred before."""
    return store.add(bar_path(document), {"created": now(), "reason": reason})


def held_in(store: Store, artifact: Artifact, documents: list[int], rows: int | None = None) -> list[int]:
    """Those of the documents whose text or ids a piece's artifact holds, in all its rows or the first so many."""
    table = artifact.files.get(INDEX) or artifact.files.get(DOCUMENTS)
    if not table or not documents:
        return []
    hashes, reasons = (column[:rows] for column in read_columns(store.files, table, ["hash", "fate"]).values())
    return np.intersect1d(hashes[reasons == Reason.KEPT], np.array(documents, np.uint64)).tolist()  # type: ignore[no-any-return]


def read_in(store: Store, artifacts: list[Artifact], documents: list[int]) -> list[int]:
    """Those of the documents that are among the rows of any of the tokenized pieces, kept or not."""
    wanted = np.array(documents, np.uint64)

    def among_rows(index: File) -> list[int]:
        return list(np.intersect1d(read_columns(store.files, index, ["hash"])["hash"], wanted).tolist())

    indexes = [each.files[INDEX] for each in artifacts if documents and each.step == "tokenize" and INDEX in each.files]
    return sorted(set(chain.from_iterable(store.files.each(among_rows, indexes))))


def dataset_holds(store: Store, dataset: Artifact, documents: list[int]) -> bool:
    indexes = [file for split in splits_of(dataset) for file in split_files(dataset, split, ".parquet")]
    wanted = np.array(documents, np.uint64)
    return bool(documents) and any(
        np.isin(read_columns(store.files, file, ["hash"])["hash"], wanted).any() for file in indexes
    )


def holders(store: Store, manifests: Manifests, documents: list[int]) -> dict[str, list[File]]:
    """The artifacts of pieces that hold any of the documents, or what was learnt of one, with the files that do."""
    stored = {name: a for name, a in manifests.get(all_artifact_ids(store) if documents else []).items() if a}
    return holders_among(store, stored, documents)


def holders_among(store: Store, stored: dict[str, Artifact], documents: list[int]) -> dict[str, list[File]]:
    by_open_rows: dict[str, list[Artifact]] = {}
    for artifact in stored.values():
        if file := artifact.files.get(UNFINISHED):
            by_open_rows.setdefault(file.sha256, []).append(artifact)

    def rows_of(join: Artifact, start: list[int]) -> Iterator[tuple[Artifact, str]]:
        """Where a joined document's rows lie: in its download, and in earlier pieces if it began there."""
        pending, seen = [join], {join.id}
        while pending:
            join = pending.pop()
            yield from ((stored[name], DOCUMENTS) for name in join.inputs if name in stored)
            if not join.params["places"] or start < list(join.params["places"][0]):
                earlier = by_open_rows.get(join.params["unfinished"], [])
                yield from ((each, UNFINISHED) for each in earlier)
                pending += [each for each in earlier if each.id not in seen]
                seen |= {each.id for each in earlier}

    def held(artifact: Artifact) -> list[tuple[Artifact, str]]:
        found = []
        with suppress(DamagedError):
            if held_in(store, artifact, documents):
                found += [(artifact, name) for name in (IDS, DOCUMENTS, BANDS)]
            for name in {FIELDS, MEASURES} & artifact.files.keys():
                hashes = read_columns(store.files, artifact.files[name], ["hash"])["hash"]
                found += [(artifact, name)] * bool(np.isin(hashes, np.array(documents, np.uint64)).any())
            if artifact.step == "join" and DOCUMENTS in artifact.files:  # even one that left the document out
                rows = read_columns(store.files, artifact.files[DOCUMENTS], ["hash", "origin", "row"])
                for at in np.flatnonzero(np.isin(rows["hash"], np.array(documents, np.uint64))):
                    found += rows_of(artifact, [int(rows["origin"][at]), int(rows["row"][at])])
        return found

    files: dict[str, list[File]] = {}
    for artifact, name in chain.from_iterable(store.files.each(held, list(stored.values()))):
        if (file := artifact.files.get(name)) and store.files.entry(file.path):
            files.setdefault(artifact.id, []).append(file)
    return files


def packs_holding(store: Store, manifests: Manifests, document: int) -> list[str]:
    """The packed shards that hold it, whether or not a version names them."""

    def holds(pack: Artifact) -> bool:
        with suppress(DamagedError):
            if (mix := mixes[pack.inputs[0]]) and all(store.files.entry(file.path) for file in pack.files.values()):
                index = read_columns(store.files, mix.files[f"{pack.params['shard']}.parquet"], ["hash"])
                return bool((index["hash"] == np.uint64(document)).any())
        return False

    packs = [each for each in manifests.get(all_artifact_ids(store)).values() if each and each.step == "pack"]
    mixes = manifests.get(pack.inputs[0] for pack in packs)
    return [pack.id for pack, held in zip(packs, store.files.each(holds, packs), strict=True) if held]
