"""A worker process: calls what it is sent, and answers with the result or the error."""

import fcntl
import gc
import os
import socket
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module

from tokenloom.tasks import processes
from tokenloom.tasks.answers import answer
from tokenloom.tasks.channel import Channel


def main() -> None:
    # The lifeline's thread cannot run while native code holds the interpreter. So its pipe also sends SIGIO when it
    # closes, which on Linux ends the process.
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
    processes.end_with_parent()
    processes.tune_memory()
    import_module("tokenloom.steps.tokenize")  # while the flow resolves its sources
    gc.freeze()
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = channel.receive()
            channel.send(answer(partial(function, *arguments)))
            del arguments  # a piece's bytes, which would stay while the next one arrives


if __name__ == "__main__":
    main()
