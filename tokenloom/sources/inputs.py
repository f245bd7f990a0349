"""One input file, pinned: where it is, and a stamp that changes whenever its content does."""

import io
import logging
import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from tokenloom.errors import PassingError, TokenloomError, UnavailableError
from tokenloom.redaction import redact
from tokenloom.storage.remote import connect, is_busy, kind_of
from tokenloom.waiting import patiently

R = TypeVar("R")

BUSY_WAITS = (1, 2, 4, 8, 15, 30, *[60] * 9)  # seconds, ten minutes in all
_WARNED_WAIT = 15  # the one with which the waiting gets long


class WrongBytesError(UnavailableError):
    """A file that was read to its end and does not have its pinned hash. Any part of it may be wrong."""


@dataclass(frozen=True)
class InputFile:
    """A file on a local disk. It is recorded, never copied."""

    url: str  # may hold a credential: store and show `label`
    size: int | None
    stamp: str | None  # None if nothing tells when the file changes
    below: str = field(default="", kw_only=True)  # its path below its source's root

    remote = False
    read_ahead = 1 << 16

    @property
    def label(self) -> str:
        return redact(self.url)

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name

    @property
    def side(self) -> int | None:
        """That of all its documents, if it is not for the holdout to decide."""
        return None

    @property
    def random_access(self) -> bool:
        """Whether a worker can open the file and read just its own part."""
        return self.stamp is not None

    @property
    def identity(self) -> list[Any]:
        """Equal only for equal content."""
        return [self.url, self.size, self.stamp]

    def key(self) -> list[Any] | str:
        """For a job that reads the file whole. With no stamp it is new each time, so every build reads the file."""
        return self.identity if self.stamp is not None else uuid.uuid4().hex

    def pin(self) -> dict[str, Any]:
        """What a manifest records. A local stamp is left out: touching a file changes nothing."""
        return {"path": self.label, "size": self.size} | ({"etag": self.stamp} if self.remote else {})

    def open(self, *, sequential: bool) -> io.RawIOBase:
        return io.FileIO(self.url)

    def check_unchanged(self) -> None:
        if self.stamp != self._current_stamp():
            raise self.changed()

    def changed(self) -> TokenloomError:
        """The error for bytes that are not those that were pinned."""
        return UnavailableError(f"{self.label} changed while it was being read; run the build again")

    def _current_stamp(self) -> str | None:
        return _local_stamp(os.stat(self.url))


def local_file(path: str) -> InputFile:
    status = os.stat(path)
    # File times move in ticks, so a write in the tick of the last one would leave the stamp as it is.
    tick = 0.02 if status.st_ctime_ns % 10**9 else 2.0
    if 0 <= (age := time.time() - status.st_ctime) < tick:
        time.sleep(tick - age)
        status = os.stat(path)
    return InputFile(path, status.st_size, _local_stamp(status))


def _local_stamp(status: os.stat_result) -> str:
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}/{status.st_ino}"


@dataclass(frozen=True)
class Replica(InputFile):
    """What a cluster's worker has at a local file's path, where its stamp is not the flow's. This stamp is its own."""

    worker: str

    def changed(self) -> TokenloomError:
        """It is no fault of the source, so no fallback may hide it."""
        return TokenloomError(
            f"{self.label} is not the same on the Dask worker {self.worker} as where the build began, "
            "or it changed while it was being read: make the copies equal, and run the build again"
        )


@dataclass(frozen=True)
class WebFile(InputFile):
    ranges: bool = True

    remote = True
    read_ahead = 1 << 18

    @property
    def name(self) -> str:
        return PurePosixPath(unquote(urlsplit(self.url).path)).name

    @property
    def random_access(self) -> bool:
        return self.ranges and self.size is not None and self.stamp is not None

    def open(self, *, sequential: bool) -> io.RawIOBase:
        from tokenloom.sources.http import HttpFile

        return HttpFile(self.url, self.size, self.stamp, {}, sequential=sequential)

    def check_unchanged(self) -> None:
        """Every response has been checked as it came."""


@dataclass(frozen=True)
class FsspecFile(InputFile):
    remote = True
    read_ahead = 4 << 20  # each read is a request

    def open(self, *, sequential: bool) -> io.RawIOBase:
        return _RangeFile(self)

    def _current_stamp(self) -> str | None:
        system, path = file_system(self.url)
        return fsspec_stamp(asking(f"cannot read {self.url}", lambda: system.info(path)))


def file_system(url: str) -> tuple[Any, str]:
    try:
        return connect(url)
    except (ImportError, ValueError) as error:
        hint = ": install tokenloom's s3 extra" if url.startswith("s3") else ""
        raise UnavailableError(redact(f"cannot open {url} {hint} ({error})")) from None


def asking(failure: str, request: Callable[[], R]) -> R:
    """A request to a source's file system, tried again while its fault may pass. `failure` starts the error."""

    busy_waits = iter(BUSY_WAITS)

    def when_not_busy() -> R:
        while True:
            try:
                return request()
            except Exception as error:
                if not is_busy(error):
                    raise
                reason = redact(f"{failure} ({error})")
                if (wait := next(busy_waits, None)) is None:
                    raise UnavailableError(f"{reason}; try again later") from None
                if wait == _WARNED_WAIT:
                    logging.getLogger(__name__).warning("waiting for a busy server, which may take minutes: %s", reason)
                time.sleep(wait)

    def attempt() -> R:
        try:
            return when_not_busy()
        except TokenloomError:
            raise
        except Exception as error:
            kind, reason = kind_of(error), redact(f"{failure} ({str(error) or type(error).__name__})")
            if kind == "passing" and not isinstance(error, FileNotFoundError | ValueError):
                raise PassingError(reason) from None
            raise UnavailableError(
                reason + ": check your credentials and their permissions" * (kind == "denied")
            ) from None

    try:
        return patiently(attempt)
    except PassingError as error:
        raise UnavailableError(f"{error}; try again later") from None


def fsspec_stamp(info: dict[str, Any]) -> str | None:
    keys = ("ETag", "etag", "generation", "CRC", "LastModified", "last_modified", "mtime", "created")
    stamp = next((info[key] for key in keys if info.get(key)), None)
    return stamp and str(stamp.timestamp() if isinstance(stamp, datetime) else stamp)  # a listing may give either


class _RangeFile(io.RawIOBase):
    def __init__(self, file: FsspecFile) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size or 0)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._file.size or 0)
        if end <= self._position:
            return 0
        system, path = file_system(self._file.url)

        def fetch() -> bytes:
            data: bytes = system.cat_file(path, start=self._position, end=end)
            if len(data) != end - self._position:  # which a reader would take for the file's end, or for damage
                self._file.check_unchanged()
                raise OSError("the answer came back short")
            return data

        data = asking(f"cannot read {self._file.url}", fetch)
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position += len(data)
        return len(data)
