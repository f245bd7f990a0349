"""Processes of our own: how they start, use memory, and end with their parent."""

import ctypes
import gc
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

_GRACE_SECONDS = 2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def start_python(module: str, arguments: list[str], env: dict[str, str], **options: Any) -> subprocess.Popen[bytes]:
    """Run a module that calls `end_with_parent`, in a session of its own, so that Ctrl-C reaches the parent alone."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        env={**os.environ, **env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
        **options,
    )


def end_with_parent(*, with_children: bool = False) -> None:
    """However the parent ends, the pipe on this process's standard input closes."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # nothing else may read from it

    def watch() -> None:
        while os.read(pipe, 1):
            pass
        if with_children:
            end_tree(os.getpid())
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end_tree(pid: int) -> None:
    """End a process and all below it, apart from this one: first by asking, and then by force."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        left = [process for process in (*root.children(recursive=True), root) if process.pid != os.getpid()]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    end(process)
            left = psutil.wait_procs(left, _GRACE_SECONDS if end is psutil.Process.terminate else 0.5)[1]


def tune_memory() -> None:
    gc.set_threshold(200_000)  # imports and rows make objects by the million, and few cycles
    with suppress(OSError, AttributeError):  # glibc alone has these
        # A piece's buffer is then used again, rather than given back and faulted in anew for the next piece.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 24 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
