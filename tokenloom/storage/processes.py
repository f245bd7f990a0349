"""Whether the process that left a lease or a scratch file is gone for certain."""

import os
import socket
from contextlib import suppress


def this_machine() -> str | None:
    """Names the space in which process ids mean something. Containers can share a host name, so that is not enough."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{socket.gethostname()}/{boot.read().strip()}/{os.readlink('/proc/self/ns/pid')}"
    return None


def has_exited(pid: int) -> bool:
    """Of a process of `this_machine`."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
