"""Reading ahead: a source's pieces in order, while a fixed number of later ones are on their way.

The window only says which pieces may begin. What runs, and when, is up to the runner.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from tokenloom.flows.resolve import Located
from tokenloom.sources.cutting import FilePieces
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.pieces import OriginNumbers, Piece, bundles
from tokenloom.tasks.runner import Runner
from tokenloom.waiting import settle, spawn

R = TypeVar("R")
T = TypeVar("T")

_CAUTION = 3  # times the text that the uncut part of a file is expected to have


class Turn:
    """A piece's place in a line, for a join, which needs what the join of the piece before it left."""

    def __init__(self, before: "Turn | None", places: list[tuple[int, int]]) -> None:
        self.places = places  # the origin and first row of each slice, within the source
        self._result: Future[Any] = Future()
        self._before = before._result if before else None

    def take(self, work: Callable[[T | None], T]) -> T:
        """Wait for the result of the turn before, and work with it."""
        settle(self._result, lambda: work(self._before.result() if self._before else None))
        result: T = self._result.result()
        return result

    def give_up(self, error: BaseException) -> None:
        if not self._result.done():
            self._result.set_exception(error)


class Cut(NamedTuple):
    """A piece that has just been cut from its file."""

    title: str
    piece: Piece
    load: Callable[[], Piece]  # gives the piece with its bytes
    share: float  # of the source's bytes, once this piece is done
    after: Sequence[str] = ()  # the keys of the tasks that found it
    turn: Turn | None = None  # where rows are joined


class Room(NamedTuple):
    """How many more bytes of text the budget needs."""

    certainly: float  # even if each byte gave a token
    probably: float  # at the rate so far


@dataclass(eq=False)
class _File(Generic[R]):
    """A file, or a bundle of small ones, that is being read."""

    title: str
    pieces: FilePieces
    before: int  # the bytes of the files before it
    begun: deque[tuple[Cut, Future[R] | None]] = field(default_factory=deque)  # until the caller is done with each
    begun_bytes: int = 0
    unbegun_bytes: float = 0  # with a cautious guess for what is uncut
    running: int = 0  # its pieces that are being read, and one more while it is being cut
    feeder: Future[None] = field(default_factory=Future)  # ends when all its pieces have begun, or with its fault


class Window(Generic[R]):
    """Gives each piece to `read` on a thread of its own, and hands the results out in order.

    A piece begins if there is room for it in the budget and in the window. A failure is raised in its turn, so one
    past the caller's needs is never seen.
    """

    def __init__(self, run: Runner, located: Located, read: Callable[[Cut], R], *, joins: bool) -> None:
        self._run, self._located, self._read, self._joins = run, located, read, joins
        self._groups = list(bundles(located.listing.files))
        self._total = max(1, sum(file.size or 0 for file in located.listing.files))
        self._origins = OriginNumbers()
        self._last_turn: Turn | None = None
        self._opened: list[_File[R]] = []

        self._changed = threading.Condition()  # guards the rest, and the files' counts
        self._files: deque[_File[R]] = deque()  # those that the caller has yet to finish
        self._room = Room(0, 0)
        self._running = 0
        self._handed_out = False  # whether the caller has the first begun piece
        self._closed = False
        self._opener: Future[None] | None = None

    def next(self, room: Room) -> tuple[Cut, R | None] | None:
        """The next piece and its result, or None at the end. A piece that lies wholly within skip_docs has none."""
        with self._changed:
            if self._handed_out:
                cut, _ = self._files[0].begun.popleft()
                self._files[0].begun_bytes -= cut.piece.size
            self._handed_out = False
            self._room = room
            if not self._opener:
                self._opener = self._watched(spawn(self._open_files))
            self._changed.notify_all()
            first = self._first_begun(self._opener)
        if not first:
            return self._end_joins()
        cut, reading = first
        return cut, reading.result() if reading else None

    def close(self) -> None:
        """Begin no more pieces, wait for those that have begun, and free what their files hold."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        wait([self._opener] if self._opener else [])
        wait([file.feeder for file in self._opened])
        with self._changed:
            self._changed.wait_for(lambda: not self._running)
        for file in self._opened:
            self._run.close_file(file.pieces)

    def _first_begun(self, opener: Future[None]) -> tuple[Cut, Future[R] | None] | None:
        """Wait until the next piece has begun, or all files have ended. The caller holds the lock."""
        while True:
            if self._files and self._files[0].begun:
                self._handed_out = True
                return self._files[0].begun[0]
            if self._files and self._files[0].feeder.done():
                ended = self._files.popleft()
                ended.feeder.result()  # raises its fault, if it had one
                self._changed.notify_all()
            elif not self._files and opener.done():
                opener.result()
                return None
            else:
                self._changed.wait()

    def _end_joins(self) -> tuple[Cut, R] | None:
        """One more join, with no piece, finishes the rows that the last one left."""
        if not self._last_turn:
            return None
        nothing = Piece([], [])
        turn = Turn(self._last_turn, [])
        cut = Cut(f"{self._located.title} end", nothing, lambda: nothing, share=1, turn=turn)
        self._last_turn = None
        return cut, self._read(cut)

    # One thread opens the files in turn, and each file has a thread that cuts it and begins its pieces.

    def _open_files(self) -> None:
        skip, before = self._located.source.skip_docs, 0
        for files in self._groups:
            if not self._wait_until(lambda: self._running < self._run.capacity and self._has_room()):
                return
            file = self._open(files, skip, before)
            # A join needs its pieces in order, a skip each file's count of rows, and a plan the pieces before.
            one_at_a_time = self._joins or skip or self._run.capacity == 1
            if one_at_a_time and file.feeder.exception():  # which waits until the feeder has ended
                return
            skip = file.pieces.skip_left
            before += file.pieces.size

    def _open(self, files: list[InputFile], skip: int, before: int) -> _File[R]:
        run, located = self._run, self._located
        pieces = FilePieces(files, located.reading, skip, run.store, run.workers.spooling, run.read_pieces)
        file = _File[R](f"{located.title} {len(self._opened) + 1}/{len(self._groups)}", pieces, before)
        self._opened.append(file)
        with self._changed:
            file.unbegun_bytes = _bytes_from(pieces, 0)
            self._files.append(file)
            self._count(file, 1)  # until its feeder has asked for something
            file.feeder = self._watched(spawn(partial(self._feed, file)))
        return file

    def _feed(self, file: _File[R]) -> None:
        """Begin each of a file's pieces in turn, and cut more whenever the known ones run out."""
        pieces, number = file.pieces, 0
        self._count(file, -1)
        while number < len(pieces.known) or not pieces.complete:
            if number < len(pieces.known):
                if not self._begin(file, number):
                    return
                number += 1
            elif pieces.fault:
                raise pieces.fault
            elif not self._cut_more(file, number):
                return

    def _cut_more(self, file: _File[R], number: int) -> bool:
        """Find a file's next pieces, once there is room. False if the window was closed first."""
        with self._changed:
            if not self._wait_until(lambda: self._has_room(file)):
                return False
            self._count(file, 1)
            bytes_ahead, _ = self._ahead_of(file)
            more_bytes = self._room.probably - bytes_ahead
            files_left = len(self._groups) - len(self._opened) + len(self._files)
        try:
            spools = max(2, self._run.workers.count // files_left)  # pieces whose bytes may wait in temporary files
            self._run.cut(file.pieces, file.title, self._keys(file), more_bytes, spools)
            file.unbegun_bytes = _bytes_from(file.pieces, number)
        finally:
            self._count(file, -1)
        return True

    def _begin(self, file: _File[R], number: int) -> bool:
        """Start reading a piece, once it may begin. False if the window was closed first."""
        with self._changed:
            if not self._wait_until(lambda: self._has_worker(file) and self._has_room(file)):
                return False
            cut = self._cut(file, number)
            reading = None
            if cut.piece.wanted:
                self._count(file, 1)
                reading = spawn(partial(self._read_one, file, number, cut))
            file.begun.append((cut, reading))
            file.begun_bytes += cut.piece.size
            file.unbegun_bytes -= cut.piece.size
            self._changed.notify_all()
        return True

    def _cut(self, file: _File[R], number: int) -> Cut:
        piece = file.pieces.known[number]
        last = piece.slices[-1]
        reach = file.before + sum(each.size or 0 for each in piece.files[: last.file]) + last.reach
        title = file.title + (f" piece {number + 1}" if number else "")
        turn = None
        if self._joins and piece.wanted:
            turn = self._last_turn = Turn(self._last_turn, self._origins.places(piece))
        return Cut(title, piece, file.pieces.reserve(number), reach / self._total, self._keys(file), turn)

    def _read_one(self, file: _File[R], number: int, cut: Cut) -> R:
        try:
            return self._read(cut)
        except BaseException as error:
            if cut.turn:
                cut.turn.give_up(error)
            raise
        finally:
            file.pieces.release(number)
            self._count(file, -1)

    def _keys(self, file: _File[R]) -> list[str]:
        return [self._located.key, f"cut {file.title}"]

    # What may begin.

    def _has_worker(self, file: _File[R]) -> bool:
        """Whether the workers can take another piece. A file may always have one, so that no other can hold it up."""
        return not file.running or self._running < self._run.capacity

    def _has_room(self, file: _File[R] | None = None) -> bool:
        """Whether the budget needs a file's next piece, or the next file. It does if nothing lies before that."""
        if self._room.certainly == math.inf:
            return True
        size, pieces = self._ahead_of(file)
        if not pieces or size < self._room.certainly:
            return True
        return size < self._room.probably and pieces < self._run.capacity

    def _ahead_of(self, file: _File[R] | None) -> tuple[float, int]:
        """The bytes that the caller will take before a file's next piece, and in at least how many pieces."""
        size, pieces = 0.0, 0
        for each in self._files:
            size += each.begun_bytes
            pieces += len(each.begun)
            if each is file:
                break
            if not each.feeder.done():
                size += each.unbegun_bytes
                pieces += 1
            elif each.feeder.exception():  # nothing past a fault is needed
                return math.inf, pieces + 1
        return size, pieces

    def _wait_until(self, condition: Callable[[], bool]) -> bool:
        """Wait for a condition. False if the window was closed first."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or condition())
            return not self._closed

    def _count(self, file: _File[R], running: int) -> None:
        with self._changed:
            file.running += running
            self._running += running
            self._changed.notify_all()

    def _watched(self, thread: Future[None]) -> Future[None]:
        """Wake all waiters when this thread ends."""

        def wake(_: object) -> None:
            with self._changed:
                self._changed.notify_all()

        thread.add_done_callback(wake)
        return thread


def _bytes_from(pieces: FilePieces, number: int) -> float:
    """A cautious guess at a file's text, from one of its pieces on."""
    if not (pieces.complete or pieces.size):  # its server did not say
        return math.inf
    return sum(piece.size for piece in pieces.known[number:]) + _CAUTION * pieces.uncut_bytes
