"""The node's notes of which local files it has hashed, so that it hashes each once until it changes."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from tokenloom.errors import StoreError
from tokenloom.storage.local import LocalFiles

_REMEMBER_FROM_BYTES = 1 << 20  # a smaller file is hashed faster than a note is read


def cache_folder() -> Path:
    return Path(os.environ.get("TOKENLOOM_CACHE") or platformdirs.user_cache_dir("tokenloom")).expanduser()


class Digests:
    def __init__(self, root: Path) -> None:
        self._root = root

    def recall(self, status: os.stat_result) -> str | None:
        """The digest of a local file, if it has not changed since `remember`."""
        with suppress(OSError, ValueError):
            stamp, _, digest = self.note(status).read_text().partition(" ")
            return digest if stamp == _stamp(status) else None
        return None

    def remember(self, status: os.stat_result, digest: str) -> None:
        if status.st_size >= _REMEMBER_FROM_BYTES:
            with suppress(StoreError):  # a node need not have a writable cache to read a local store
                data = f"{_stamp(status)} {digest}".encode()
                LocalFiles(self._root).write(f"checked/{self.note(status).name}", data, durable=False)

    def note(self, status: os.stat_result) -> Path:
        return self._root / "checked" / f"{status.st_dev}-{status.st_ino}"


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"
