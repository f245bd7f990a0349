"""A worker process: calls what it is sent, and answers with the result or the error."""

import fcntl
import gc
import os
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection

from tokenloom.tasks import processes
from tokenloom.tasks.workers import answer


def main() -> None:
    # A watching thread cannot run while native code holds the interpreter. So the pipe also sends SIGIO when it
    # closes, which on Linux ends the process.
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
    processes.end_with_parent()
    processes.tune_memory()
    import_module("tokenloom.steps.tokenize")  # while the flow resolves its sources
    gc.freeze()
    connection = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            connection.send(answer(partial(function, *arguments)))


if __name__ == "__main__":
    main()
