"""Proves that a version is what its record says, by reading every byte of it, and that it keeps its recipe's word."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np

from tokenloom.errors import DamagedError
from tokenloom.storage.answers import Verdict
from tokenloom.storage.artifacts import Artifact, File, manifest_path, read_chunks, read_file, read_manifest
from tokenloom.storage.layout import (
    INDEX,
    ROWS,
    STORED_SIDES,
    DatasetArtifact,
    SplitName,
    dataset_fingerprint,
    split_files,
    split_fingerprint,
    split_masks,
    splits_of,
)
from tokenloom.storage.rows import DOCUMENT
from tokenloom.storage.spilling import Hashes, in_both
from tokenloom.storage.store import Store
from tokenloom.storage.tables import digests_of_indexes, read_columns, read_groups
from tokenloom.storage.trained import holdout_field, is_grouped, sides_to_keep, trained_before
from tokenloom.storage.versions import Version, dataset_of, refuse_removed


def verify(store: Store, version: Version) -> Verdict:
    files: list[File] = []
    try:
        dataset = dataset_of(store, version)
        files = list(dict.fromkeys(dataset.files.values()))
        problems = damage_in(store, version, dataset) or _overlaps(store, dataset) + _parted_groups(store, dataset)
    except DamagedError as error:
        problems = [str(error)]
    if problems:
        refuse_removed(store, version)
    size = sum(file.size for file in files)
    return {"ref": version.ref, "ok": not problems, "files": len(files), "bytes": size, "problems": problems}


def damage_in(store: Store, version: Version, dataset: DatasetArtifact) -> list[str]:
    """The problems with a version whose bytes are not the published ones."""
    with ThreadPoolExecutor(4) as threads:
        faults = list(threads.map(lambda file: _damage(store, file), dict.fromkeys(dataset.files.values())))
    return [fault for fault in faults if fault] or _wrong_content(store, version, dataset)


def _damage(store: Store, file: File) -> str | None:
    try:
        for _ in read_chunks(store.files, file):
            pass
    except DamagedError as error:
        return str(error)
    return None


def _wrong_content(store: Store, version: Version, dataset: DatasetArtifact) -> list[str]:
    problems, fingerprints = [], dict[str, str]()
    for split in splits_of(dataset):
        skips = [shard["skip"] for shard in dataset.meta["splits"][split]["shards"]]
        indexes = zip(split_files(dataset, split, ".parquet"), skips, strict=True)
        hashes, lengths, tokens = digests_of_indexes(store.files, indexes)
        ids = split_files(dataset, split, ".bin")
        fingerprints[split] = split_fingerprint(ids, split_masks(dataset, split), hashes, lengths)
        stored = sum(file.size for file in ids) // (2 if version.dtype == "uint16" else 4)
        if not tokens == stored == version.splits[split]["tokens"]:
            problems.append(f"{split}: the index counts {tokens:,} tokens, and the shards hold {stored:,}")
    if dataset_fingerprint(dataset.meta["tokenizer"], version.dtype, fingerprints) != version.fingerprint:
        problems.append("the content does not give the recorded fingerprint")
    return problems


def _shared(few: Iterable[Hashes], many: Iterable[Hashes]) -> tuple[int, int]:
    """How many distinct hashes both have, and the lowest."""
    counts, lowest = [], []
    for found in in_both(few, many):
        counts.append(len(found))
        lowest.append(int(found[0]))
    return sum(counts), min(lowest, default=0)


def _overlaps(store: Store, dataset: DatasetArtifact) -> list[str]:
    """Texts that are on two sides, or that `fresh_from` should have kept out or kept on their side."""

    def hashes(indexes: list[File]) -> Iterator[Hashes]:
        return (group["hash"] for file in indexes for group in read_groups(store.files, file, ["hash"]))

    def shared(one: list[File], other: list[File], fault: str) -> list[str]:
        few, many = sorted([one, other], key=lambda indexes: sum(file.size for file in indexes))
        count, lowest = _shared(hashes(few), hashes(many))
        return [f"{count:,} documents, such as {lowest:016x}, {fault}"] if count else []

    indexes = {split: split_files(dataset, split, ".parquet") for split in splits_of(dataset)}
    problems = []
    for one, other in combinations(indexes, 2):
        problems += shared(indexes[other], indexes[one], f"are in both {one} and {other}")

    earlier = trained_before(store, dataset)
    own = [file for files in indexes.values() for file in files]
    for each in earlier:
        problems += shared(own, each.indexes, f"are not fresh: {each.ref} trained on them")

    held_out: dict[str, list[File]] = {}
    for each, _, file in sides_to_keep(earlier, grouped=is_grouped(dataset)):
        held_out.setdefault(each.ref, []).append(file)
    for ref, files in held_out.items():
        problems += shared(files, indexes["train"], f"are trained on, though {ref} held them out")
    return problems


def _parted_groups(store: Store, dataset: DatasetArtifact) -> list[str]:
    """Values of the field of `holdout.by` that are on two sides."""
    if not (by := holdout_field(dataset)):
        return []
    pieces = []
    for source in dataset.meta["sources"]:
        holdouts = [_manifest(store, name) for name in _manifest(store, source["selection"]).inputs]
        own = [(holdout, _manifest(store, holdout.inputs[0])) for holdout in holdouts if ROWS in holdout.files]
        if not all(tokenized.params.get("grouped") for _, tokenized in own):
            return [f'source "{source["name"]}" was read without its "{by}", so its values may be trained on too']
        pieces += own

    def groups(side: SplitName) -> Iterator[Hashes]:
        return (_groups(store, holdout, tokenized, side) for holdout, tokenized in pieces)

    problems = []
    for one, other in combinations(splits_of(dataset), 2):
        count, _ = _shared(groups(other), groups(one))
        if count:
            problems.append(f'{count:,} values of "{by}" are in both {one} and {other}')
    return problems


def _groups(store: Store, holdout: Artifact, tokenized: Artifact, side: SplitName) -> Hashes:
    """The groups of a piece's documents on one side. A document is known in its piece by the offset of its ids."""
    first = sum(holdout.meta[each]["documents"] for each in STORED_SIDES[: STORED_SIDES.index(side)])
    end = first + holdout.meta[side]["documents"]
    offsets = np.frombuffer(read_file(store.files, holdout.files[ROWS]), DOCUMENT)["offset"][first:end]
    index = read_columns(store.files, tokenized.files[INDEX], ["length", "group"])
    groups: Hashes = index["group"][np.cumsum(index["length"], dtype=np.int64).searchsorted(offsets, "right")]
    return groups[np.nonzero(groups)]


def _manifest(store: Store, name: str) -> Artifact:
    if not (artifact := read_manifest(store, name)):
        raise DamagedError(f"{store.files.describe(manifest_path(name))} is missing")
    return artifact
