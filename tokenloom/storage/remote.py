"""Files at a URL, through fsspec. Sources need the same of it: whole listings, and errors that can be told apart."""

import base64
import errno
import hashlib
import math
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal

from tokenloom.errors import StoreError, StoreUnreachableError
from tokenloom.redaction import redact
from tokenloom.storage.files import Entry, Files, R, T
from tokenloom.storage.processes import free_abandoned, staging_path

S3 = ("s3://", "s3a://")
Fault = Literal["full", "denied", "malformed", "passing"]
_ATOMIC = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "memory")  # these can create a file only if it is absent
_PART_BYTES = 32 << 20
_MOST_PARTS = 10_000  # of one upload to S3


def connect(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    if not url.startswith(S3):
        system, path = fsspec.url_to_fs(url, use_listings_cache=False)
        return system, path
    # s3fs nests two loops of retries around botocore's, which makes 125 tries and minutes of silence.
    tries = {"retries": {"mode": "standard", "total_max_attempts": 4}} if "AWS_MAX_ATTEMPTS" not in os.environ else {}
    config = tries | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    system, path = fsspec.url_to_fs(url, use_listings_cache=False, config_kwargs=config)
    system.retries = 1
    if system.loop and not system.loop.get_exception_handler():
        system.loop.set_exception_handler(_unless_cut)
    return system, path


def _unless_cut(loop: Any, context: dict[str, Any]) -> None:
    """Report an event loop's error, unless it is a cut connection.

    A cut upload fails its request, which is reported. aiohttp would also print a traceback for it.
    """
    if not isinstance(context.get("exception"), ConnectionError):
        loop.default_exception_handler(context)


def lists_whole(system: Any) -> bool:
    """Whether its `find` is its own. fsspec's passes over a folder that it cannot list, whatever `on_error` says."""
    find = system._find if system.async_impl else system.find
    return find.__module__ not in ("fsspec.spec", "fsspec.asyn")


def files_below(system: Any, folder: str, depth: int | None = None) -> dict[str, dict[str, Any]]:
    """Every file below a folder, or an error. A folder that does not exist has none."""

    def listing() -> list[dict[str, Any]]:
        if lists_whole(system):
            return [info | {"name": name} for name, info in system.find(folder, depth, detail=True).items()]
        return list(system.ls(folder, detail=True))

    try:
        listed = listing()
    except FileNotFoundError:
        # Another process may have made it just now. If not, this raises again.
        listed = listing() if system.isdir(folder) else []
    found = {}
    for info in listed:
        name = info["name"]
        if info["type"] == "file" and not name.endswith("/"):
            found[name] = info
        elif info["type"] == "directory" and name.rstrip("/") != folder.rstrip("/") and depth != 1:
            found |= files_below(system, name, depth and depth - 1)
    return found


def _response(error: Exception) -> dict[str, Any]:
    """What S3 answered, if it was S3."""
    response = getattr(error.__cause__ or error, "response", None)
    return response if isinstance(response, dict) else {}


def _status(error: Exception) -> Any:
    """The HTTP status, from where botocore, gcsfs or Azure's client keeps it."""
    of_s3 = _response(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
    return of_s3 or getattr(error, "code", None) or getattr(error, "status_code", None)


def is_busy(error: Exception) -> bool:
    """Whether the server asked for fewer requests, as S3 does with SlowDown."""
    return _status(error) in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)


def kind_of(error: Exception) -> Fault:
    """What kind of fault an error is. Each backend has errors of its own, and one that is not known may pass."""
    name, response, status = type(error).__name__, _response(error), _status(error)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or status == HTTPStatus.INSUFFICIENT_STORAGE:
        return "full"
    if str(response.get("Error", {}).get("Code")).endswith("QuotaExceeded"):  # S3 has no code for a full bucket
        return "full"
    if isinstance(error, PermissionError) or "Credential" in name or name == "ProfileNotFound":
        return "denied"
    # gcsfs raises a plain OSError for 403.
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or str(error).startswith("Forbidden"):
        return "denied"
    return "malformed" if name == "ParamValidationError" else "passing"


class RemoteFiles(Files):
    """An object store, where a single upload is atomic."""

    _creating = threading.Lock()  # the memory file system has no atomic create of its own

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/") if not url.endswith("://") else url
        self._opened: tuple[int, Any, str] | None = None
        self._has_staged = False

    def __reduce__(self) -> tuple[type["RemoteFiles"], tuple[str]]:
        return RemoteFiles, (self.url,)

    @contextmanager
    def _at(self, path: str) -> Iterator[tuple[Any, str]]:
        try:
            if not self._opened or self._opened[0] != os.getpid():  # s3fs hangs if it is used across a fork
                self._opened = (os.getpid(), *connect(self.url))
        except (ImportError, ValueError) as error:
            hint = ": install tokenloom's s3 extra" if self.url.startswith("s3") else ""
            raise StoreError(f"cannot open {self.describe()}{hint} ({error})") from error
        _, system, root = self._opened
        try:
            yield system, f"{root.rstrip('/')}/{path}"
        except (FileNotFoundError, FileExistsError):
            raise
        except Exception as error:  # each backend has errors of its own
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StoreError:
        reason = redact(str(error) or type(error).__name__)
        match kind_of(error):
            case "full":
                return self._refusal(OSError(errno.ENOSPC, reason))
            case "denied":
                advice = "check your credentials and their permissions"
                return StoreError(f"cannot use {self.describe()}: {reason} ({advice})")
            case "malformed":
                return StoreError(f"cannot use {self.describe()}: {reason} (check the URL)")
        return StoreUnreachableError(f"cannot reach {self.describe()}: {reason}")

    @contextmanager
    def _writing(self, path: str) -> Iterator[tuple[Any, str]]:
        try:
            with self._at(path) as (system, full):
                if not system.async_impl:  # object stores have no folders
                    system.makedirs(full.rpartition("/")[0], exist_ok=True)
                yield system, full
        except FileNotFoundError as error:
            raise StoreError(f"cannot write to {self.describe()}: does its bucket exist? ({error})") from error

    def _whole(self, size: int, read: Callable[[], bytes]) -> dict[str, Any]:
        """Options that make S3 refuse a cut upload. Without them, SeaweedFS keeps one as an empty file."""
        if not self.url.startswith(S3):
            return {}
        if size >= 2 * _PART_BYTES:  # it goes up in parts, and shows only once the client has finished them all
            return {"chunksize": max(_PART_BYTES, math.ceil(size / _MOST_PARTS))}
        digest = hashlib.md5(read(), usedforsecurity=False).digest()
        return {"chunksize": _PART_BYTES, "ContentMD5": base64.b64encode(digest).decode()}

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        if end is not None and end <= start:
            return b""
        with self._at(path) as (system, full):
            try:
                return bytes(system.cat_file(full, start=start, end=end) if start or end else system.cat_file(full))
            except OSError as error:  # S3 refuses a range past the end, where a disk reads nothing
                if error.errno == errno.EINVAL and system.size(full) <= start:
                    return b""
                raise

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        with self._writing(path) as (system, full):
            system.pipe_file(full, data, **self._whole(len(data), lambda: data))

    def create(self, path: str, data: bytes) -> bool:
        try:
            with self._writing(path) as (system, full), nullcontext() if system.async_impl else self._creating:
                system.pipe_file(full, data, mode="create", **self._whole(len(data), lambda: data))
        except (FileExistsError, StoreUnreachableError) as error:
            # A loser may get any error, and so may a winner whose answer was lost: the stored bytes decide.
            with suppress(FileNotFoundError):
                return self._holds(path, data)
            raise StoreUnreachableError(f"cannot create {self.describe(path)} ({error})") from None
        return self._scheme in _ATOMIC or self._holds(path, data)

    def _holds(self, path: str, data: bytes) -> bool:
        if (stored := self.read(path)) != data:
            self.refuse_short_read(path, len(stored))
        return stored == data

    @property
    def _scheme(self) -> str:
        return self.url.partition("://")[0]

    def creates_atomically(self) -> bool:
        """S3 servers are tried, since some accept If-None-Match and ignore it."""
        if not self.url.startswith(S3):
            return self._scheme in _ATOMIC
        self.write(probe := f"scratch/{uuid.uuid4().hex}", b"first")
        try:
            return not self.create(probe, b"second")
        finally:
            with suppress(StoreError):  # gc frees it
                self.delete(probe)

    def scratch(self) -> Path:
        if not self._has_staged:
            self._has_staged = True
            free_abandoned()
        return staging_path()

    def adopt(self, scratch: Path, path: str) -> None:
        with self._writing(path) as (system, full):
            system.put_file(str(scratch), full, **self._whole(scratch.stat().st_size, scratch.read_bytes))
        scratch.unlink()

    def move(self, path: str, target: str) -> None:
        with self._at(path) as (system, source), self._writing(target) as (_, full):
            system.mv(source, full)

    def entry(self, path: str) -> Entry | None:
        with suppress(FileNotFoundError), self._at(path) as (system, full):
            return _entry(system.info(full))
        return None

    def listing(self, folder: str) -> dict[str, Entry]:
        try:
            with self._at(folder) as (system, full):
                found = files_below(system, full)
        except FileNotFoundError:
            raise StoreUnreachableError(f"cannot list {self.describe(folder)}, though it exists") from None
        entries = {}
        for name, info in found.items():
            below = name.lstrip("/").removeprefix(full.lstrip("/")).lstrip("/")
            entries[f"{folder}/{below}".lstrip("/")] = _entry(info)
        return entries

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), self._at(path) as (system, full):
            system.rm_file(full)

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) < 2:
            return super().each(function, items)
        with ThreadPoolExecutor(16) as threads:
            return list(threads.map(function, items))


def _entry(info: dict[str, Any]) -> Entry:
    when = next((info[key] for key in ("LastModified", "last_modified", "mtime", "created") if info.get(key)), None)
    if isinstance(when, datetime):
        when = when.timestamp()
    elif not isinstance(when, int | float):
        when = 2.0**62  # a file whose age cannot be told counts as new, so that gc leaves it while any build runs
    return Entry(info["size"], when)
