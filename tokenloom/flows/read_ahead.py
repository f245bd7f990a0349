"""A source's pieces in order, while later ones are cut and tokenized: several files at once if the budget allows."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from tokenloom.flows.resolve import Located
from tokenloom.sources.cutting import FilePieces
from tokenloom.sources.pieces import Piece, bundles
from tokenloom.tasks.runner import Runner
from tokenloom.waiting import spawn

R = TypeVar("R")

_FAR = 2.0**70  # bytes: past any budget, though not past the lack of one
_FILES_FOR_A_PIECE = 8  # open beyond the first, for each piece that may be under way


class Cut(NamedTuple):
    title: str
    piece: Piece
    load: Callable[[], Piece]  # the piece with its bytes
    share: float  # of the source's bytes, once this piece is done
    after: Sequence[str] = ()  # the keys of the tasks that found it


@dataclass
class _File(Generic[R]):
    """A file or bundle that is being read."""

    title: str
    pieces: FilePieces
    before: int  # the bytes of the files before it
    begun: int = 0
    results: deque[tuple[Cut, Future[R] | None]] = field(default_factory=deque)
    result_bytes: int = 0
    cutting: Future[None] | None = None
    known_before: int = 0  # its pieces when that began

    @property
    def ended(self) -> bool:
        """Whether no more pieces will become known."""
        return not self.cutting and (self.pieces.complete or self.pieces.fault is not None)

    @property
    def unbegun(self) -> int:
        """New ones count only once their task has ended, so that the next task can name it as its upstream."""
        return (self.known_before if self.cutting else len(self.pieces.known)) - self.begun


class ReadAhead(Generic[R]):
    """`start` gives the work for a piece, and `room` how many bytes may be under way beside so many pieces.

    A failure is raised in its turn, so one past the caller's needs is never seen.
    """

    def __init__(
        self,
        run: Runner,
        located: Located,
        start: Callable[[Cut], Callable[[], R]],
        room: Callable[[int], float],
        *,
        in_order: bool,
    ) -> None:
        self._run, self._located, self._start, self._room, self._in_order = run, located, start, room, in_order
        self._groups = list(bundles(located.listing.files))
        self._total = max(1, sum(file.size or 0 for file in located.listing.files))
        self._opened: list[_File[R]] = []
        self._files: deque[_File[R]] = deque()  # those that the caller has yet to finish
        self._running: set[Future[Any]] = set()

    def __iter__(self) -> Iterator[tuple[Cut, R | None]]:
        """A piece that lies wholly within skip_docs comes with None."""
        while True:
            self._advance()
            if not self._files:
                return
            first = self._files[0]
            if first.results and (not (future := first.results[0][1]) or future.done()):
                cut, _ = first.results.popleft()
                first.result_bytes -= cut.piece.size
                yield cut, future.result() if future else None
            elif first.ended and not (first.results or first.unbegun):
                if first.pieces.fault and not first.pieces.complete:
                    raise first.pieces.fault
                self._files.popleft()
            else:
                wait(self._running, return_when=FIRST_COMPLETED)

    def close(self) -> None:
        wait(self._running)
        for file in self._opened:
            self._run.close_file(file.pieces)

    def _advance(self) -> None:
        """Start all that there is room for, the earliest first. What the caller waits for always starts."""
        self._running = {future for future in self._running if not future.done()}
        capacity, ahead, pieces, ready, number = self._run.capacity, 0.0, 0, 0, 0
        while number < len(self._files) or self._open(ahead, pieces, ready):
            file, number = self._files[number], number + 1
            if file.cutting and file.cutting.done():
                file.pieces.fault, file.cutting = file.cutting.exception() or file.pieces.fault, None  # type: ignore[assignment]
            ahead, pieces = ahead + file.result_bytes, pieces + len(file.results)
            while file.unbegun and (not pieces or (len(self._running) < capacity and ahead < self._room(pieces))):
                ahead, pieces = ahead + self._begin(file), pieces + 1
            ahead += sum(piece.size for piece in file.pieces.known[file.begun : file.begun + capacity])
            ready += file.unbegun
            room = self._room(pieces + file.unbegun) - ahead
            if not (file.ended or file.cutting) and (not pieces or (room > 0 and ready < capacity)):
                files_left = len(self._groups) - len(self._opened) + len(self._files)
                spools = max(2, self._run.workers.count // files_left)
                file.known_before = len(file.pieces.known)
                file.cutting = spawn(partial(self._run.cut, file.pieces, file.title, self._keys(file), room, spools))
                self._running.add(file.cutting)
            if file.unbegun or (file.pieces.fault and not file.pieces.complete) or (self._in_order and not file.ended):
                return
            if not file.ended:
                # In a repeat, what is not known lies past the budget. Otherwise a cautious guess will do.
                ahead += 3 * file.pieces.uncut_bytes if self._run.progress.tokens and file.pieces.size else _FAR
                pieces, ready = pieces + 1, ready + 1

    def _keys(self, file: _File[R]) -> list[str]:
        return [self._located.key, f"cut {file.title}"]

    def _open(self, ahead: float, pieces: int, ready: int) -> bool:
        run, located, last = self._run, self._located, self._opened[-1] if self._opened else None
        if len(self._opened) == len(self._groups):
            return False
        skip = last.pieces.skip_left if last else located.source.skip_docs
        if self._files and (
            ahead >= self._room(pieces)
            or max(len(self._running), ready) >= run.capacity
            or len(self._files) > _FILES_FOR_A_PIECE * run.capacity
            or (skip and last and not last.pieces.complete)
        ):
            return False
        files = self._groups[len(self._opened)]
        known = FilePieces(files, located.reading, skip, run.store, run.workers.spooling, run.read_pieces)
        title = f"{located.title} {len(self._opened) + 1}/{len(self._groups)}"
        self._opened.append(_File(title, known, last.before + last.pieces.size if last else 0))
        self._files.append(self._opened[-1])
        return True

    def _begin(self, file: _File[R]) -> int:
        number, piece = file.begun, file.pieces.known[file.begun]
        file.begun += 1
        last = piece.slices[-1]
        reach = file.before + sum(each.size or 0 for each in piece.files[: last.file]) + last.reach
        title = file.title + (f" piece {number + 1}" if number else "")
        cut = Cut(title, piece, lambda: file.pieces.load(number, file.begun - 1), reach / self._total, self._keys(file))

        def work(through_steps: Callable[[], R]) -> R:
            try:
                return through_steps()
            finally:
                file.pieces.release(number)

        future = spawn(partial(work, self._start(cut))) if piece.wanted else None
        self._running |= {future} if future else set()
        file.results.append((cut, future))
        file.result_bytes += piece.size
        return piece.size
