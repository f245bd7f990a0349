"""Proves that a version is what its record says, by reading every byte of it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

from tokenloom.errors import DamagedError
from tokenloom.storage.answers import Verdict
from tokenloom.storage.artifacts import File, read_chunks
from tokenloom.storage.hashset import Hashes, HashSet
from tokenloom.storage.layout import (
    DatasetArtifact,
    dataset_fingerprint,
    split_files,
    split_fingerprint,
    split_masks,
    splits_of,
)
from tokenloom.storage.store import Store
from tokenloom.storage.tables import digests_of_indexes, read_columns
from tokenloom.storage.trained import trained_before
from tokenloom.storage.versions import Version, dataset_of, refuse_removed


def verify(store: Store, version: Version) -> Verdict:
    files: list[File] = []
    try:
        dataset = dataset_of(store, version)
        files = list(dict.fromkeys(dataset.files.values()))
        with ThreadPoolExecutor(4) as threads:
            problems = [problem for problem in threads.map(lambda file: _damage(store, file), files) if problem]
        problems = problems or _wrong_content(store, version, dataset) + _overlaps(store, dataset)
    except DamagedError as error:
        problems = [str(error)]
    if problems:
        refuse_removed(store, version)
    size = sum(file.size for file in files)
    return {"ref": version.ref, "ok": not problems, "files": len(files), "bytes": size, "problems": problems}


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


def _overlaps(store: Store, dataset: DatasetArtifact) -> list[str]:
    def hashes(indexes: list[File]) -> Iterator[Hashes]:
        return (read_columns(store.files, file, ["hash"])["hash"] for file in indexes)

    def shared(held: HashSet, indexes: list[File], fault: str) -> list[str]:
        found = {value for part in hashes(indexes) for value in part[held.holds(part)].tolist()}
        return [f"{len(found):,} documents, such as {min(found):016x}, {fault}"] if found else []

    indexes, problems = {split: split_files(dataset, split, ".parquet") for split in splits_of(dataset)}, []
    for one, other in combinations(indexes, 2):
        problems += shared(HashSet(hashes(indexes[other])), indexes[one], f"are in both {one} and {other}")
    earlier = trained_before(store, dataset)
    own = HashSet(hashes([file for files in indexes.values() for file in files]) if earlier else ())
    for each in earlier:
        problems += shared(own, each.indexes, f"are not fresh: {each.ref} trained on them")
    return problems
