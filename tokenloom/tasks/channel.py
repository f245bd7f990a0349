"""Objects between the flow's process and a worker's.

They are pickled straight into a socket. `multiprocessing` would copy a piece's bytes three more times on the way.
"""

import pickle
import socket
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
        except pickle.UnpicklingError as error:  # it ended within a message
            raise EOFError from error

    def close(self) -> None:
        self._incoming.close()
        self._end.close()
