"""How a format reaches its bytes, whether they lie in a file or in an archive, packed or plain."""

import io
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import IO, cast

from tokenloom.errors import SourceError
from tokenloom.sources import compression
from tokenloom.sources.encoding import as_utf8, encoding_of
from tokenloom.sources.inputs import InputFile


@dataclass
class Entry:
    """A file, or a member of an archive, as a format sees it. Nothing is opened until it is asked for."""

    label: str
    name: str
    file: InputFile  # for a member, the archive
    closing: ExitStack
    member: io.BufferedReader | None = None
    _raw: io.RawIOBase | None = None

    @cached_property
    def stream(self) -> io.BufferedReader:
        """The bytes in order, decompressed."""
        packed = self._packed
        stream = compression.decompressed(packed, self.label, self.packed_bytes)
        if stream is packed and self._named_compressed and not packed.peek(1):
            raise SourceError(f"{self.label} is empty, which no compressed file is: fetch or copy it again")
        return stream

    @property
    def raw_stream(self) -> io.BufferedReader:
        """`stream` for binary formats, whose first bytes may look like a compressor's by chance."""
        return self.stream if self._named_compressed else self._packed

    @property
    def verbatim(self) -> bool:
        """Whether `stream` is a local file's own bytes, which a worker can read for itself."""
        return self.member is None and not self.file.remote and self.stream is self._packed

    def text(self, encoding: str) -> io.BufferedReader:
        """The bytes in order, as UTF-8 with no byte order mark."""
        return as_utf8(self.stream, encoding_of(self.stream.peek(64), encoding))

    @property
    def addressable(self) -> bool:
        """Whether `seekable` is the file itself."""
        return self.member is None and self.file.random_access and not self._named_compressed

    def seekable(self) -> IO[bytes]:
        """The bytes in any order: the file itself where it allows that, else a temporary copy."""
        if self.addressable:
            return cast(IO[bytes], self.closing.enter_context(self.file.open(sequential=False)))
        copy = self.closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self.stream, copy, 1 << 20)
        copy.seek(0)
        return copy

    def packed_bytes(self) -> int:
        """How much of the file has been read."""
        return self._raw.tell() if self._raw and not self._raw.closed else self.file.size or 0

    @property
    def _named_compressed(self) -> bool:
        return compression.is_compressed(self.name)

    @cached_property
    def _packed(self) -> io.BufferedReader:
        if self.member is not None:
            return self.member
        self._raw = self.closing.enter_context(self.file.open(sequential=True))
        return io.BufferedReader(self._raw, self.file.read_ahead)
