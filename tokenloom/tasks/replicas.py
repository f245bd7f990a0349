"""Local files on another host, where their content decides and not their stamps.

The flow's own file is the one that counts, and the store remembers things by its stamp. A worker that sees that stamp
has that very file, as on NFS. Any other has a replica. A piece is read from a replica at once, since each slice is
compared with its digest. A file that is read from its start, as when it is cut, has no digests yet. So there the
replica must first have the digest of the flow's whole file.
"""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from tokenloom.errors import TokenloomError
from tokenloom.sources.inputs import InputFile, Replica, local_file
from tokenloom.sources.pieces import Piece, reading_errors
from tokenloom.sources.slices import content_digester

_READ_BYTES = 4 << 20


@lru_cache(maxsize=4096)
def whole_digest(file: InputFile) -> str:
    """The digest of all of a local file's bytes, as they were under its stamp."""
    digest = content_digester()
    with reading_errors(file), file.open(sequential=True) as raw:
        file.check_unchanged()
        while data := raw.read(_READ_BYTES):
            digest.update(data)
        file.check_unchanged()
    return digest.hexdigest()


@dataclass(frozen=True)
class Call:
    """A pickled call, with its local files and its pieces apart, so that a worker can put in its own files."""

    pickled: bytes
    files: list[InputFile]  # those outside its pieces
    pieces: list[Piece]

    @classmethod
    def of(cls, work: Callable[[], object]) -> "Call":
        pickler = _Pickler(buffer := io.BytesIO())
        pickler.dump(work)
        return cls(buffer.getvalue(), list(pickler.files), list(pickler.pieces))

    def unproven(self, worker: str, digests: dict[InputFile, str]) -> list[InputFile]:
        """On a worker: the files whose digests the flow must add to `digests`."""
        own = {file: _on_worker(file, worker) for file in self.files if file not in digests}
        return [file for file, replica in own.items() if replica is not file and replica.size == file.size]

    def run(self, worker: str, digests: dict[InputFile, str]) -> object:
        """On a worker: make the call, with the files that this host has."""
        files = [_proven(file, worker, digests.get(file)) for file in self.files]
        pieces = [replace(piece, files=[_on_worker(file, worker) for file in piece.files]) for piece in self.pieces]
        return _Unpickler(self.pickled, {"file": files, "piece": pieces}).load()()


def _is_local(file: InputFile) -> bool:
    return not file.remote and file.stamp is not None


def _on_worker(file: InputFile, worker: str) -> InputFile:
    """The file itself if this host has that very file, and else its replica."""
    if not _is_local(file):
        return file
    try:
        own = local_file(file.url)
    except OSError as error:
        raise TokenloomError(
            f"the Dask worker {worker} cannot read {file.label} ({error.strerror}): "
            "every worker needs the local files, at the same paths"
        ) from None
    return file if own.stamp == file.stamp else Replica(own.url, own.size, own.stamp, worker, below=file.below)


def _proven(file: InputFile, worker: str, digest: str | None) -> InputFile:
    own = _on_worker(file, worker)
    if own is not file and (own.size != file.size or whole_digest(own) != digest):
        raise own.changed()
    return own


class _Pickler(pickle.Pickler):
    """Numbers each local file and each piece, and writes only that number."""

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.files: dict[InputFile, int] = {}
        self.pieces: dict[Piece, int] = {}

    def persistent_id(self, value: Any) -> tuple[str, int] | None:
        if isinstance(value, Piece):
            return "piece", self.pieces.setdefault(value, len(self.pieces))
        if isinstance(value, InputFile) and _is_local(value):
            return "file", self.files.setdefault(value, len(self.files))
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, numbered: dict[str, list[Any]]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._numbered = numbered

    def persistent_load(self, place: tuple[str, int]) -> Any:
        kind, number = place
        return self._numbered[kind][number]
