"""Objects between the flow's process and a worker's.

They are pickled straight into a socket. `multiprocessing` would copy a piece's bytes three more times on the way.
"""

import pickle
import socket
from contextlib import suppress
from types import SimpleNamespace
from typing import Any


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self._end, self._incoming = end, end.makefile("rb")

    def send(self, value: object) -> None:
        pickle.dump(value, SimpleNamespace(write=self._end.sendall), pickle.HIGHEST_PROTOCOL)

    def receive(self) -> Any:
        """EOFError if the other process has ended."""
        try:
            return pickle.load(self._incoming)
        except (pickle.UnpicklingError, ValueError) as error:  # it ended within a message, or this end was closed
            raise EOFError from error

    def close(self) -> None:
        with suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)  # wakes a thread that waits in `receive`, and holds the buffer's lock
        self._incoming.close()
        self._end.close()
