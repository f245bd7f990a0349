"""The public face of a version. The package's own modules work on its `Contents`, which is no part of the promise."""

import warnings

from tokenloom.errors import StoreError, TokenloomError
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.contents import Contents
from tokenloom.storage.node import Node, removal_explained
from tokenloom.storage.pulled import pulled_records
from tokenloom.storage.split import Split
from tokenloom.storage.store import MARKER, Store, StoreUrl
from tokenloom.storage.versions import Version, dataset_of, resolve_ref
from tokenloom.waiting import spawn

_CHECKED_BYTES = 16 << 30
_PATIENCE = 5  # seconds to wait for the store, when there is a pulled copy to fall back on


class Dataset:
    """A published version, as `load` opens it."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self.ref: str = contents.ref
        self.fingerprint: str = contents.version.fingerprint
        self.dtype: str = contents.version.dtype
        self.vocab_size: int = contents.tokenizer["vocab_size"]
        self.eos_id: int | None = (contents.tokenizer["end"] or [None])[-1]
        self.sources: list[str] = list(contents.sources)
        self.train, self.validation = Split(contents.train), Split(contents.validation)

    def __repr__(self) -> str:
        return f"<Dataset {self.ref}: {self.train.num_tokens:,} training tokens, {self.fingerprint[:12]}>"


def contents_of(data: Dataset) -> Contents:
    return data._contents


def load(ref: str, store: StoreUrl = None, *, check: bool | None = None) -> Dataset:
    """Open `name`, `name@v3`, `name@<tag>` or `name@<fingerprint prefix>`. Reading needs no write access.

    A remote shard is always checked against its hash. `check` says whether a local one is too, once on each node;
    by default it is, for datasets up to 16 GiB.
    """
    opened = Store(store)
    version, artifact, pulled = _find(opened, ref)
    if check is None:
        check = sum(file.size for file in artifact.files.values()) <= _CHECKED_BYTES
    node = Node(opened.files, pulled=pulled, check=check, loaded=(opened, version))
    return Dataset(Contents(opened, version, artifact, node))


def _find(store: Store, ref: str) -> tuple[Version, Artifact, bool]:
    """The store decides what a ref means. Only if it does not answer does a pulled copy stand in."""
    records = pulled_records(store)
    try:
        copy = resolve_ref(records, ref)
    except TokenloomError:
        return *_resolve(store, ref), False
    try:
        present = spawn(lambda: store.files.entry(MARKER)).result(_PATIENCE)
    except (StoreError, TimeoutError):  # a node with no network may have no credentials either
        present = None
    if present:
        version, artifact = _resolve(store, ref)
        return version, artifact, version == copy
    if ref != copy.ref:
        warnings.warn(
            f"{store.files.describe()} is out of reach: {ref} is taken as the pulled {copy.ref}", stacklevel=3
        )
    return copy, dataset_of(records, copy), True


def _resolve(store: Store, ref: str) -> tuple[Version, Artifact]:
    store.check_format()
    version = resolve_ref(store, ref)
    with removal_explained(store, version):
        return version, dataset_of(store, version)
