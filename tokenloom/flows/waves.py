"""A source's pieces in waves, each of which could meet what is missing of its budget.

A piece can give no more tokens than it has, but the search may take some. So the graph takes a wave, drops what must
go, and asks again. Waves follow from the pieces' content alone, so a repeat finds every job in the store.
"""

import math
from contextlib import suppress

from tokenloom import limits
from tokenloom.errors import RecipeError, SourceError
from tokenloom.flows.origins import Origins
from tokenloom.flows.pieces import ReadPiece
from tokenloom.flows.resolve import Located
from tokenloom.flows.window import Room, Window
from tokenloom.sources.documents import lacks_field
from tokenloom.steps.tokenize import TOKENS_PER_BYTE
from tokenloom.tasks.runner import Runner

_STRIDE = 8  # after a wave of nothing but copies, the next has at least one part in so many of all that was read
_LEEWAY = 2  # times the most tokens a byte that a piece has had
_MARGIN = 1.05  # on the tokens a byte so far, so that reading ahead rather stops short than goes past the budget


def expected_tokens(configs: list[Located], budget: int | None) -> float:
    """A guess at the tokens that a source will give, for showing progress."""
    return budget or TOKENS_PER_BYTE * sum(file.size or 0 for each in configs for file in each.listing.files)


class Waves:
    """Takes read pieces from a window, and tells it how far ahead it may read."""

    def __init__(
        self, run: Runner, located: Located, window: Window[ReadPiece], origins: Origins, budget: int | None
    ) -> None:
        self._run, self._located, self._window, self._origins = run, located, window, origins
        self._budget, self._expected = budget, expected_tokens([located], budget)
        self._fields = _NamedFields(located)
        self._tokens_read = self._bytes_read = 0
        self._gained: float = 0  # toward the budget, if the search takes nothing of this wave
        self._missed_before: float | None = None
        self._most_per_byte = 1.0  # tokens, in any piece that is yet to come
        self._any_made = False
        self._fault: SourceError | None = None  # that ended the last wave

    def next(self, missing: float) -> list[ReadPiece]:
        """Pieces that have so many tokens, or all up to a fault. There are none once the budget is met, or at the end.

        A fault is raised only if the pieces before it did not meet the budget.
        """
        if missing <= 0:
            return []
        wanted = missing
        if missing == self._missed_before:  # each wave is a search, so a stretch of copies is crossed in growing steps
            wanted = max(missing, self._tokens_read / _STRIDE)
        self._missed_before = missing
        wave = [] if self._fault else self._take(wanted, missing)
        if self._fault and not wave:
            raise self._fault
        return wave

    def check_named_fields(self) -> None:
        """Refuse a source that names a field which no row has.

        A field may first turn up past the budget, so this may read on. No fault counts there.
        """
        with suppress(SourceError):
            while self._fields.unseen and not self._fault and self._next_piece(0):
                pass
        self._fields.refuse_unseen()

    def _take(self, wanted: float, missing: float) -> list[ReadPiece]:
        wave: list[ReadPiece] = []
        tokens = 0
        self._gained = self._budget - missing if self._budget else 0
        try:
            while tokens < wanted and (piece := self._next_piece(wanted - tokens)):
                wave.append(piece)
                tokens += piece.passed.meta["tokens"]
                if piece.tokens.meta["problems"] and self._located.source.on_bad_row == "fail":
                    break  # or the whole source would be read before the build fails
        except SourceError as fault:
            self._fault = fault
        return wave

    def _next_piece(self, wanted: float) -> ReadPiece | None:
        while found := self._window.next(self._room_for(wanted)):
            cut, piece = found
            self._origins.count_unread(cut.piece)
            if piece:
                self._count(piece)
                return piece
        return None

    def _room_for(self, tokens: float) -> Room:
        """The bytes of a file that so many tokens need.

        A byte of text gives at most one token. A template or a transform may make more text, which the pieces show.
        The average so far counts only once this run has made something, so that a repeat reads no further piece.
        """
        reading = self._located.reading
        if tokens < math.inf and not self._bytes_read and (reading.template or reading.transform or reading.is_chat):
            return Room(certainly=0, probably=0)
        certainly = tokens / self._most_per_byte
        if not (self._any_made and self._gained and self._bytes_read):
            return Room(certainly, probably=certainly)
        per_byte = min(self._most_per_byte, _MARGIN * self._gained / self._bytes_read)
        return Room(certainly, probably=tokens / per_byte)

    def _count(self, piece: ReadPiece) -> None:
        made = self._run.made(piece.tokens)
        self._any_made |= made
        self._tokens_read += piece.passed.meta["tokens"]
        self._gained += piece.passed.meta["tokens"]
        self._bytes_read += piece.cut.piece.size
        if size := piece.cut.piece.size:
            self._most_per_byte = max(self._most_per_byte, _LEEWAY * piece.tokens.meta["tokens"] / size)
        self._fields.note(piece, exact=self._run.exact)

        done = self._expected * piece.cut.share
        if self._budget:
            done = max(done, self._gained)
        self._run.progress.reading(self._located.source.name, done, self._expected)
        self._run.progress.encoded(piece.tokens.meta["tokens"] if made else 0)


class _NamedFields:
    """Checks that some row has each field that a source names. If none has, the name is misspelt."""

    def __init__(self, located: Located) -> None:
        self._located = located
        self.unseen = list(located.reading.named_fields)
        self._rows = 0

    def note(self, piece: ReadPiece, *, exact: bool) -> None:
        seen = piece.tokens.meta.get("seen", []) if exact else self.unseen  # a plan's estimate cannot tell
        self.unseen = [name for name in self.unseen if name not in seen]
        self._rows += piece.tokens.meta["rows"]
        if self._rows > limits.ROWS_BEFORE_A_FIELD:
            self.refuse_unseen(f"as far as its first {limits.ROWS_BEFORE_A_FIELD:,} rows, ")

    def refuse_unseen(self, within: str = "") -> None:
        """Raise an error for a field that no row has had.

        It is the recipe's fault, so neither `on_error` nor a fallback hides it.
        """
        if self.unseen and self._rows:
            fault = lacks_field(self._located.reading, self.unseen[0], self._located.listing.files)
            raise RecipeError(f'source "{self._located.source.name}": {within}{fault}')
