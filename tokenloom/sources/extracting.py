"""Extracts pages in a process of its own, so that one which hangs or crashes the parser costs only itself."""

import atexit
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from tokenloom import limits
from tokenloom.curation.extraction import Extracted, extract
from tokenloom.errors import TokenloomError
from tokenloom.sources.slices import BadRow

_PATIENCE = 15  # times a page's CPU time, on the clock: the machine may be busy
_OWN_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_TRIAL = b"<p>A page.</p>"


class _Parser:
    """The other process. It ends when its connection closes, or when a page takes too long."""

    def __init__(self, extractor: str) -> None:
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), extractor],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        if isinstance(trial := self.ask(_TRIAL, 10 * limits.PAGE_SECONDS), BadRow):  # or every page would be a bad row
            self.end()
            raise TokenloomError(f"extract: {extractor} does not work here: even a plain page {trial.reason}")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, html: bytes, seconds: float) -> Extracted | BadRow:
        with suppress(EOFError, OSError):
            self._connection.send((html, seconds))
            if self._connection.poll(_PATIENCE * seconds):
                answer = self._connection.recv()
                if isinstance(answer, str):
                    return BadRow(f"made the parser raise {answer}", of_a_page=True)
                return Extracted(*answer)
        ending = -self.end()
        if ending == signal.SIGPROF:
            return BadRow(f"took the parser over the limit of {seconds:g} s for one page", of_a_page=True)
        return BadRow("crashed the parser", passing=ending not in _OWN_FAULTS, of_a_page=True)

    def end(self) -> int:
        """Give its exit status."""
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(1)
        self._process.kill()
        return self._process.wait()


_parsers: dict[str, _Parser] = {}
_turn = threading.Lock()


def extract_apart(html: bytes, extractor: str) -> Extracted | BadRow:
    """Extract a page, given in UTF-8. A parser that something else has killed gets the page a second time."""
    with _turn:
        answer = _parser(extractor).ask(html, limits.PAGE_SECONDS)
        if isinstance(answer, BadRow) and answer.passing:
            answer = _parser(extractor).ask(html, limits.PAGE_SECONDS)
        return answer


def _parser(extractor: str) -> _Parser:
    if extractor not in _parsers or not _parsers[extractor].alive:
        _parsers[extractor] = _Parser(extractor)
    return _parsers[extractor]


@atexit.register
def _end_parsers() -> None:
    for parser in _parsers.values():
        parser.end()


def _serve(connection: Connection, extractor: str) -> None:
    with suppress(EOFError, ConnectionError):
        while True:
            html, seconds = connection.recv()
            signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal ends the process, even within native code
            try:
                connection.send(tuple(extract(html.decode(), extractor)))
            except Exception as error:
                connection.send(type(error).__name__)  # its message may quote the page


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), sys.argv[2])
