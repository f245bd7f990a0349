"""What users open: a version, its splits, or plain token files as a split.

The package's own modules work on the `Contents` and the `Span` behind them, which are no part of the promise.
"""

import glob
import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tokenloom.errors import SourceError, StoreError, TokenloomError, UsageError, at_least
from tokenloom.hashing import json_digest
from tokenloom.storage.artifacts import File
from tokenloom.storage.cache import Digests, cache_folder
from tokenloom.storage.contents import Contents, Span
from tokenloom.storage.eval_batches import EvalBatches
from tokenloom.storage.layout import TOKENIZER, DatasetArtifact, loaded_files
from tokenloom.storage.local import LocalFiles
from tokenloom.storage.node import Node, pulled_records, removal_explained
from tokenloom.storage.shards import Shard, Shards
from tokenloom.storage.store import MARKER, Store, StoreUrl
from tokenloom.storage.tokenizer_files import tokenizer_files
from tokenloom.storage.versions import Version, dataset_of, resolve_ref
from tokenloom.waiting import spawn

if TYPE_CHECKING:
    import pyarrow as pa

_CHECKED_BYTES = 16 << 30
_PATIENCE = 5  # seconds to wait for the store, when there is a pulled copy to fall back on
Pattern = str | os.PathLike[str]


class Split:
    """The training, validation or test tokens of a version, or one source's part of them."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self.name: str = span.name
        self.dtype: str = span.dtype
        self.num_tokens: int = span.num_tokens
        self.num_documents: int = span.num_documents

    def __repr__(self) -> str:
        return f"<Split {self.name}: {self.num_tokens:,} tokens, {self.num_documents:,} documents>"

    @property
    def fingerprint(self) -> str:
        return self._span.fingerprint

    def tokens(self, start: int = 0, end: int | None = None) -> NDArray[Any]:
        """The ids at [start, end), as a new array. Like a slice, it stops at the split's end."""
        return self._span.read(*self._range(start, end))

    def mask(self, start: int = 0, end: int | None = None) -> NDArray[np.bool_]:
        """Which of the same tokens are trained on: all, but for conversations and prompts."""
        return self._span.mask(*self._range(start, end))

    def _range(self, start: int, end: int | None) -> tuple[int, int]:
        end = self.num_tokens if end is None else end
        at_least(0, start=start)
        at_least(min(start, self.num_tokens), end=end)
        return int(start), int(end)

    def documents(self, start: int = 0, end: int | None = None, *, signals: bool = False) -> "pa.Table":
        """The documents that overlap the tokens [start, end), in order.

        The columns are source, file, row, hash, start, length and cut, and then the recipe's `keep_fields`.
        With `signals`, each signal that the build measured follows. It is null where a document's source has none.
        """
        from tokenloom.storage.fields import field_columns, places_of
        from tokenloom.storage.signals import signal_columns
        from tokenloom.storage.tables import bytes_to_arrow, to_arrow, to_table

        at_least(0, start=start, end=end or 0)
        origins = self._span.contents().origins
        parts = list(self._span.indexes(("origin", "row", "hash", "length", "whole"), start, end))
        empty = {"origin": "u4", "row": "i8", "hash": "u8", "start": "i8", "length": "i8", "whole": "u4"}
        column = {
            name: np.concatenate([np.empty(0, kind), *(part[name] for part in parts)]) for name, kind in empty.items()
        }
        names = {
            key: bytes_to_arrow([origin[key].encode() for origin in origins], text=True).take(
                to_arrow(column["origin"])
            )
            for key in ("source", "file")
        }
        numbers = {name: column[name] for name in ("row", "hash", "start", "length")}
        columns = names | numbers | {"cut": to_arrow((column["length"] < column["whole"]).view("u1")).cast("bool")}
        contents = self._span.contents()
        measured = signal_columns(contents, column["origin"], column["row"]) if signals else {}
        measured = {f"signals.{name}" if name in columns else name: values for name, values in measured.items()}
        if "fields" in contents.artifact.meta:
            columns |= field_columns(contents, places_of(column["origin"], column["row"]), [*columns, *measured])
        return to_table(columns | measured)

    def texts(self, start: int = 0, end: int | None = None) -> Iterator[str]:
        """The exact text of each of the same documents, after edits, and whole even where a budget cut it.

        A conversation's is its messages as JSON. A barred document's is empty.
        """
        from tokenloom.tracing.exact import texts

        at_least(0, start=start, end=end or 0)
        return texts(self._span, start, end)

    def source(self, name: str) -> "Split":
        """One source's documents, end to end in the split's order."""
        return Split(self._span.source(name))

    def eval_batches(self, seq_len: int, batch_size: int, count: int) -> EvalBatches:
        """The first `count` whole batches of consecutive blocks, as torch tensors, with their fingerprint."""
        at_least(2, seq_len=seq_len)
        at_least(1, batch_size=batch_size, count=count)
        whole = min(count, self.num_tokens // (seq_len * batch_size))
        ids = self.tokens(0, whole * batch_size * seq_len).astype(np.int64)
        return EvalBatches(ids.reshape(whole, batch_size, seq_len), count)


def span_of(split: Split) -> Span:
    return split._span


class Dataset:
    """A published version, as `load` opens it."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self.ref: str = contents.ref
        self.fingerprint: str = contents.version.fingerprint
        self.dtype: str = contents.version.dtype
        self.vocab_size: int = contents.tokenizer["vocab_size"]
        self.eos_id: int | None = end[-1] if (end := contents.tokenizer["end"]) else None
        self.sources: list[str] = list(contents.sources)
        self.train, self.validation = Split(contents.train), Split(contents.validation)
        self.test = Split(contents.test)  # empty, unless the recipe has a test_fraction

    def __repr__(self) -> str:
        return f"<Dataset {self.ref}: {self.train.num_tokens:,} training tokens, {self.fingerprint[:12]}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_decoder"}

    def decode(self, ids: ArrayLike) -> str:
        """The text of a list, array or tensor of ids, with its special tokens. Labels of -100 are passed over."""
        given = np.asarray(ids.tolist() if hasattr(ids, "tolist") else ids)  # a tensor may be on any device
        if given.ndim > 1 or (given.size and given.dtype.kind not in "iu"):
            raise UsageError("decode takes one row of whole numbers, such as batch.input_ids[0]")
        given = given[given != -100]
        if len(wrong := given[(given < 0) | (given >= self.vocab_size)]):
            raise UsageError(f"{self.ref} has no id {wrong[0]}: its vocabulary has {self.vocab_size:,}")
        return str(self._decoder.decode(given.tolist(), skip_special_tokens=False))

    def save_tokenizer(self, folder: str | os.PathLike[str]) -> str:
        """Write the files that `AutoTokenizer.from_pretrained` loads, with any chat template. Gives the folder."""
        for name, content in tokenizer_files(self._contents).items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return os.fspath(folder)

    @cached_property
    def _decoder(self) -> Any:
        import tokenizers  # only now: a training node may never decode

        tokenizer = tokenizers.Tokenizer.from_str(tokenizer_files(self._contents)[TOKENIZER].decode())
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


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
        check = sum(file.size for file in loaded_files(artifact)) <= _CHECKED_BYTES
    node = Node(opened.files, pulled=pulled, check=check, loaded=(opened, version))
    return Dataset(Contents(opened, version, artifact, node))


def _find(store: Store, ref: str) -> tuple[Version, DatasetArtifact, bool]:
    """A ref's version, its dataset, and whether it is pulled.

    The store decides what a ref means. Only if it does not answer does a pulled copy stand in.
    """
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


def _resolve(store: Store, ref: str) -> tuple[Version, DatasetArtifact]:
    store.check_format()
    version = resolve_ref(store, ref)
    with removal_explained(store, version):
        return version, dataset_of(store, version)


def load_raw(globs: Pattern | Iterable[Pattern], dtype: DTypeLike = "uint16") -> Split:
    """Headerless little-endian files, each once, sorted by path. A path is tried as it is, then as a glob."""
    kind = _id_type(dtype)
    paths: set[Path] = set()
    for pattern in [globs] if isinstance(globs, str | os.PathLike) else globs:
        text = os.path.expanduser(pattern)
        matches = [text] if os.path.isfile(text) else list(filter(os.path.isfile, glob.glob(text, recursive=True)))
        if not matches:
            raise SourceError(f'"{text}" matches no file')
        paths.update(Path(os.path.realpath(match)) for match in matches)
    if not paths:
        raise UsageError("load_raw needs at least one path or glob")
    shards = []
    for path in sorted(paths, key=lambda path: path.parts):
        size = path.stat().st_size
        if size % kind.itemsize:
            raise SourceError(f"{path} has {size:,} bytes, which is no whole number of {kind.name} ids")
        if size:
            shards.append(Shard(File(str(path), size, ""), None, size // kind.itemsize, 0, 0))
    fingerprint = partial(_fingerprint, [shard.ids.path for shard in shards], kind.name)
    return Split(Span.whole("raw", Shards(Node(LocalFiles(Path("/"))), shards, kind.name), fingerprint, None))


def _id_type(dtype: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError):
        if (kind := np.dtype(dtype)).str in ("<u2", "<u4"):
            return kind
    raise UsageError(f"dtype must be little-endian uint16 or uint32, not {dtype!r}")


def _fingerprint(paths: list[str], dtype: str) -> str:
    """The fingerprint of plain files. It reads them whole, so each file's digest is remembered on the node."""
    known, digests = Digests(cache_folder()), []
    for path in paths:
        with open(path, "rb", buffering=0) as opened:
            status = os.fstat(opened.fileno())
            if not (digest := known.recall(status) or "").startswith("xxh3:"):
                digest = "xxh3:" + hashlib.file_digest(opened, xxhash.xxh3_128).hexdigest()
                known.remember(status, digest)
        digests.append(digest)
    return json_digest([dtype, digests])
