"""A file on the Hugging Face hub. Its bytes come through our own HTTP reader, so that a small budget fetches little."""

import hashlib
import io
import re
from dataclasses import dataclass
from typing import Any

from tokenloom.errors import UnavailableError
from tokenloom.sources.inputs import WebFile, WrongBytesError
from tokenloom.storage.store import Record

HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")


@dataclass(frozen=True)
class HubFile(WebFile):
    """Its stamp is the hash of its content: SHA-256 for a large file, git's blob id for a small one."""

    path: str = ""
    revision: str = ""

    def __post_init__(self) -> None:
        # Pieces are keyed by `identity`. With a masked hash, two contents of one size would share them.
        if not HASH.fullmatch(self.stamp or ""):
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
