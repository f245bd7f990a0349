"""What a killed process leaves behind, and how to tell for certain that it is gone.

A file on its way to a URL waits in the temporary folder under a name that holds its owner, so that it can be freed.
"""

import os
import re
import socket
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

from tokenloom.hashing import json_digest

_NAME = re.compile(r"tokenloom-([0-9a-f]{12})-(\d{1,9})-[0-9a-f]{32}")
_STALE = 7 * 24 * 3600  # seconds untouched, for an owner that cannot be asked: in another container, or before a reboot


def this_machine() -> str | None:
    """Names the space in which process ids mean something. Containers can share a host name, so that is not enough."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{socket.gethostname()}/{boot.read().strip()}/{os.readlink('/proc/self/ns/pid')}"
    return None


def has_exited(pid: int) -> bool:
    """Whether a process of `this_machine` is gone."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def staging_path() -> Path:
    return Path(tempfile.gettempdir(), f"tokenloom-{_here()}-{os.getpid()}-{uuid.uuid4().hex}")


def free_abandoned() -> None:
    here = this_machine() and _here()
    with suppress(OSError):  # the write that follows will say what is wrong with the folder
        for path in Path(tempfile.gettempdir()).glob("tokenloom-*"):
            if match := _NAME.fullmatch(path.name):
                with suppress(OSError):  # it is another user's, or another process was first
                    if match[1] == here:
                        is_abandoned = has_exited(int(match[2]))
                    else:
                        is_abandoned = time.time() - path.stat().st_mtime > _STALE
                    if is_abandoned:
                        path.unlink()


def _here() -> str:
    return json_digest(this_machine())[:12]
