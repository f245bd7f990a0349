"""Plain token files as a split, for data that Tokenloom did not build."""

import glob
import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from tokenloom.errors import SourceError, UsageError
from tokenloom.hashing import json_digest
from tokenloom.storage.artifacts import File
from tokenloom.storage.digests import Digests, cache_folder
from tokenloom.storage.local import LocalFiles
from tokenloom.storage.node import Node
from tokenloom.storage.shards import Shard, Shards
from tokenloom.storage.span import Span
from tokenloom.storage.split import Split

Pattern = str | os.PathLike[str]


def load_raw(globs: Pattern | Iterable[Pattern], dtype: DTypeLike = "uint16") -> Split:
    """Headerless little-endian files, each once, sorted by path. A path is tried as it is, then as a glob."""
    kind = _id_type(dtype)
    paths: set[Path] = set()
    for pattern in [globs] if isinstance(globs, str | os.PathLike) else globs:
        text = os.path.expanduser(pattern)
        matches = [text] if os.path.isfile(text) else list(filter(os.path.isfile, glob.glob(text, recursive=True)))
        if not matches:
            raise SourceError(f"{text} matches no file")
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
    """Of the files' whole content, so it is worked out only when asked for, and remembered on the node."""
    known, digests = Digests(cache_folder()), []
    for path in paths:
        with open(path, "rb", buffering=0) as opened:
            status = os.fstat(opened.fileno())
            if not (digest := known.recall(status) or "").startswith("xxh3:"):
                digest = "xxh3:" + hashlib.file_digest(opened, xxhash.xxh3_128).hexdigest()
                known.remember(status, digest)
        digests.append(digest)
    return json_digest([dtype, digests])
