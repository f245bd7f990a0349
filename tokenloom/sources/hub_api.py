"""Asks the hub which commit a revision names, what a commit holds, and for a file's bytes.

These routes use our own HTTP client. `huggingface_hub` lists a tree with no timeout, and the only way to change that,
`set_client_factory`, would replace the client that the user's program has set.
"""

import hashlib
import io
import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import quote

from tokenloom.errors import SourceError, UnavailableError
from tokenloom.sources.inputs import WebFile, WrongBytesError
from tokenloom.storage.store import Record

if TYPE_CHECKING:
    import httpx

R = TypeVar("R")

_HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class HubFile(WebFile):
    """Its stamp is the hash of its content: SHA-256 for a large file, git's blob id for a small one.

    Its bytes come through our own HTTP reader, so that a small budget fetches little.
    """

    path: str = ""
    revision: str = ""

    def __post_init__(self) -> None:
        # Pieces are keyed by `identity`. With a masked hash, two contents of one size would share them.
        if not _HASH.fullmatch(self.stamp or ""):
            raise UnavailableError(
                f"the hub hides the hash of {self.path}, so it cannot be pinned: "
                "accept the data set's terms and set HF_TOKEN, and check any mirror on the way"
            )

    @property
    def label(self) -> str:
        return self.path

    @property
    def identity(self) -> list[Any]:
        return [self.path, self.size, self.stamp]  # not the commit: a new one leaves most files as they were

    @property
    def hash_kind(self) -> str:
        return "sha256" if len(self.stamp or "") == 64 else "blob_id"

    def pin(self) -> Record:
        return {"path": self.path, "size": self.size, self.hash_kind: self.stamp, "revision": self.revision}

    def open(self, *, sequential: bool) -> io.RawIOBase:
        from huggingface_hub import constants
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        from tokenloom.sources.http import HttpFile

        if constants.HF_HUB_OFFLINE:
            raise UnavailableError(f"this build needs more of {self.path} than the store holds: unset HF_HUB_OFFLINE")
        headers = build_hf_headers(library_name="tokenloom")
        raw = HttpFile(self.url, self.size, None, headers, sequential=sequential)
        return _Checked(raw, self) if sequential else raw


class _Checked(io.RawIOBase):
    """Hashes a file as it is read in order, and withholds its last bytes unless it is the file that was pinned."""

    def __init__(self, raw: io.RawIOBase, file: HubFile) -> None:
        self._raw, self._file = raw, file
        git_header = f"blob {file.size}\0".encode()
        self._hash = hashlib.sha256() if file.hash_kind == "sha256" else hashlib.sha1(git_header, usedforsecurity=False)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._raw.tell()

    def close(self) -> None:
        self._raw.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        count, file = self._raw.readinto(buffer) or 0, self._file
        self._hash.update(memoryview(buffer).cast("B")[:count])
        if self.tell() == file.size and (found := self._hash.hexdigest()) != file.stamp:
            raise WrongBytesError(
                f"{file.label} arrived with the {file.hash_kind} {found}, and the hub lists {file.stamp}: "
                "build again, and if it stays so, check any mirror or proxy on the way"
            )
        return count


class Listed(NamedTuple):
    size: int
    digest: str  # asterisks, to those who may not read a gated file yet


class Repository:
    def __init__(self, name: str) -> None:
        self.name = name
        self.label = f"hf://datasets/{name}"
        self.endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self.api = f"{self.endpoint}/api/datasets/{name}"
        self._ids: dict[str | None, str] = {}
        self._commits: dict[str, Commit] = {}
        self._lock = threading.Lock()

    def commit(self, revision: str | None) -> "Commit":
        with self._lock:
            if revision and _COMMIT.fullmatch(revision):
                self._ids[revision] = revision
            elif revision not in self._ids:
                url = f"{self.api}/revision/{quote(revision, safe='')}" if revision else self.api
                self._ids[revision] = self.parse(self.ask(url), lambda info: str(info["sha"]))
            return self._commits.setdefault(self._ids[revision], Commit(self, self._ids[revision]))

    def ask(self, url: str, *, read: bool = True) -> "httpx.Response":
        """The answer, closed. It is an error only if it says that the commit has no such file or folder."""
        from huggingface_hub import constants
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        from tokenloom.sources.http import patiently, send, status_of

        if constants.HF_HUB_OFFLINE:
            raise UnavailableError(
                f"{self.label} cannot be resolved offline: set revision to the commit of an earlier build, "
                "or build once without HF_HUB_OFFLINE"
            )
        headers = build_hf_headers(library_name="tokenloom") | {"accept-encoding": "gzip"}
        attempt = partial(send, "GET", url, headers, accept=(401, 403, 404), read=read)
        hint = " (to repeat a build offline, set revision to its commit)"
        response = patiently(self.label, attempt, hint=hint)
        response.close()
        code, status = response.headers.get("x-error-code"), status_of(response)
        if response.is_success or code == "EntryNotFound":
            return response
        if code == "RevisionNotFound":
            raise SourceError(f"{self.label} has no such revision, {status}: check it; a commit can vanish in a squash")
        if response.status_code == 404:
            raise SourceError(
                f"{self.label} was not found, {status}: check its name, and set HF_TOKEN if it is private"
            )
        raise SourceError(
            f"{self.label} refused access, {status}: check its name; if it is private or gated, "
            "accept its terms on the hub and set HF_TOKEN"
        )

    def parse(self, response: "httpx.Response", take: Callable[[Any], R]) -> R:
        try:
            return take(response.json())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UnavailableError(
                f"the answer about {self.label} is not a hub's: check HF_ENDPOINT, and any proxy on the way"
            ) from None


class Commit:
    """A repository's files at one commit. A folder is listed only when it is asked for."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self.repository, self.id, self.label = repository, commit, repository.label
        self._folders: dict[tuple[str, bool], dict[str, Listed]] = {}
        self._files: dict[str, Listed] = {}
        self._lock = threading.Lock()

    def entries(self, folder: str, *, recursive: bool = False) -> dict[str, Listed]:
        """The files in a folder, by their paths from the repository's top. A folder that is not there has none."""
        prefix = f"{folder}/" if folder else ""
        with self._lock:
            if (prefix, recursive) not in self._folders:
                above = [files for (top, deep), files in self._folders.items() if deep and prefix.startswith(top)]
                found = above[0] if above else self._list(folder, recursive)
                self._files |= found
                self._folders[prefix, recursive] = {
                    path: listed
                    for path, listed in found.items()
                    if path.startswith(prefix) and (recursive or "/" not in path[len(prefix) :])
                }
            return self._folders[prefix, recursive]

    def has(self, name: str) -> bool:
        return name in self._files or name in self.entries(name.rpartition("/")[0])

    def pinned(self, name: str) -> HubFile:
        """A file that has been listed, with its true hash."""
        size, digest = self._files[name]
        if not _HASH.fullmatch(digest):  # its download is either refused, with the hub's reason, or tells the hash
            response = self.repository.ask(self._url(name), read=False)
            linked = [hop.headers.get("x-linked-etag") for hop in (*response.history, response)]
            digest = next(filter(None, linked), digest).strip('"')
        return self.file(name, size, digest)

    def read(self, name: str) -> bytes:
        with self.pinned(name).open(sequential=True) as raw:
            return raw.readall()

    def file(self, name: str, size: int, digest: str) -> HubFile:
        return HubFile(self._url(name), size, digest, path=f"{self.label}/{name}", revision=self.id, below=name)

    def _url(self, name: str) -> str:
        return f"{self.repository.endpoint}/datasets/{self.repository.name}/resolve/{self.id}/{quote(name)}"

    def _list(self, folder: str, recursive: bool) -> dict[str, Listed]:
        url = f"{self.repository.api}/tree/{self.id}/{quote(folder, safe='')}".rstrip("/")
        response = self.repository.ask(f"{url}?recursive={str(recursive).lower()}")
        if not response.is_success:
            return {}
        files = self.repository.parse(response, _files_of)
        while following := response.links.get("next"):
            response = self.repository.ask(str(response.url.join(following["url"])))
            files |= self.repository.parse(response, _files_of)
        return files


def _files_of(page: list[dict[str, Any]]) -> dict[str, Listed]:
    files = [entry for entry in page if entry["type"] == "file"]
    return {entry["path"]: Listed(entry["size"], (entry.get("lfs") or entry)["oid"]) for entry in files}
