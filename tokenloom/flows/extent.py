"""One source's pieces, through the searches for copies and holdout, and no further than its budget needs.

A piece can give no more tokens than it has. So each round takes pieces until they could meet what is missing, drops
what must go, and looks again. Rounds follow from the pieces' content alone, so a repeat finds every job in the store.
"""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import accumulate
from typing import Any

from tokenloom import limits
from tokenloom.errors import RecipeError, SourceError
from tokenloom.flows.origins import Origins
from tokenloom.flows.pieces import PieceReader, ReadPiece
from tokenloom.flows.read_ahead import Cut, ReadAhead
from tokenloom.flows.resolve import Located, Resolved
from tokenloom.flows.searching import Search
from tokenloom.hashing import Sides
from tokenloom.recipe.model import Recipe
from tokenloom.sources.documents import lacks_field
from tokenloom.sources.pieces import Piece
from tokenloom.steps import holdout
from tokenloom.steps.holdout import HeldOut
from tokenloom.steps.select import Extent, KeptPiece
from tokenloom.steps.step import Job
from tokenloom.steps.tokenize import TOKENS_PER_BYTE
from tokenloom.storage.barred import held_in
from tokenloom.tasks.runner import Runner
from tokenloom.tokenizing.encoder import Spec

_UNKNOWN_SHARE = 0.001  # of a source's tokens, past which the build warns


def expected_tokens(configs: list[Located], budget: int | None) -> float:
    return budget or TOKENS_PER_BYTE * sum(file.size or 0 for each in configs for file in each.listing.files)


class ExtentReader:
    def __init__(
        self,
        run: Runner,
        recipe: Recipe,
        resolved: Resolved,
        located: Located,
        budget: int | None,
        search: Search,
    ) -> None:
        """The pieces that it keeps are settled in `search`."""
        self._run, self._resolved, self._located, self._search = run, resolved, located, search
        source = located.source
        self._spec, unknown = Spec.of(resolved.pins.tokenizer.meta), resolved.unknown
        self._rule = holdout.Rule(
            Sides.of(1) if source.validation_only else Sides.of(recipe.holdout.fraction, recipe.holdout.test_fraction),
            holdout.Unknown(id=unknown.id, dtype=self._spec.dtype) if unknown else None,
        )
        self._extent = Extent(located.config, located.listing.pin, budget, source.validation_only)
        self._origins = Origins(located, run.store.files, self._extent)
        self._missing = budget or math.inf
        self._unsettled = 0  # the tokens of the pieces in this round
        self._read_tokens = self._read_bytes = 0
        self._any_made = False
        self._reader = PieceReader(run, recipe, resolved, located, self._origins)
        self._unseen, self._read_rows = dict.fromkeys(located.reading.named_fields), 0

    def read(self) -> Extent:
        ahead = ReadAhead(self._run, self._located, self._reader.start, self._room, in_order=bool(self._reader.join))
        try:
            with closing(ahead):
                pieces, fruitless = self._pieces(ahead), False
                while self._missing > 0:
                    # Every round searches all earlier documents, so a stretch of copies is crossed in growing steps.
                    taken, fault = self._take(pieces, max(self._missing, fruitless * self._read_tokens / 8))
                    fruitless = not self._settle(taken)
                    if fault and self._missing > 0:
                        raise fault
                    if not taken:
                        break
                with suppress(SourceError):  # a field may first turn up past the budget, where no fault counts
                    while self._unseen and next(pieces, None) is not None:
                        pass
                self._refuse_unseen_fields()
        finally:
            self._reader.remove_barred_rows()
        for warning in [*self._origins.close(), *self._unknown_warnings()]:
            self._run.notice(f'source "{self._located.source.name}": {warning}')
        return self._extent

    def _room(self, pieces: int) -> float:
        """How many bytes may be under way, given that so many pieces are.

        Until something had to be made, only pieces that are certainly needed start: a repeat must do no work.
        """
        missing = self._missing - self._unsettled
        if self._any_made and pieces < self._run.capacity and self._extent.budget:
            per_byte = 1.05 * (self._extent.budget - missing) / max(1, self._read_bytes)
            return missing / min(1, max(per_byte, 1e-9))
        return missing

    def _pieces(self, ahead: ReadAhead[ReadPiece]) -> Iterator[ReadPiece]:
        run, expected = self._run, expected_tokens([self._located], self._extent.budget)
        for cut, piece in ahead:
            self._origins.count_unread(cut.piece)
            if piece:
                self._any_made |= run.made(piece.tokens)
                self._read_bytes += cut.piece.size
                self._count(piece)
                run.progress.encoded(piece.tokens.meta["tokens"] if run.made(piece.tokens) else 0)
                done = expected - self._missing + self._unsettled if self._extent.budget else 0
                run.progress.reading(self._located.source.name, max(done, expected * cut.share), expected)
                yield piece
        if self._reader.last_join:  # one more, with no piece, finishes the open rows
            yield self._reader.start(Cut(f"{self._located.title} end", Piece([], []), lambda: Piece([], []), 1))()

    def _count(self, piece: ReadPiece) -> None:
        self._read_tokens += (tokens := piece.passed.meta["tokens"])
        self._unsettled += tokens
        self._read_rows += piece.tokens.meta["rows"]
        for name in piece.tokens.meta.get("seen", []) if self._run.exact else list(self._unseen):
            self._unseen.pop(name, None)
        if self._read_rows > limits.ROWS_BEFORE_A_FIELD:
            self._refuse_unseen_fields(f"as far as its first {limits.ROWS_BEFORE_A_FIELD:,} rows, ")

    # A round of pieces.

    def _take(self, pieces: Iterator[ReadPiece], tokens: float) -> tuple[list[ReadPiece], SourceError | None]:
        """Pieces that have so many tokens, or those before a fault."""
        taken = []
        try:
            for piece in pieces:
                taken.append(piece)
                failing = piece.tokens.meta["problems"] and self._located.source.on_bad_row == "fail"
                if self._unsettled >= tokens or failing:
                    break
        except SourceError as fault:
            return taken, fault
        return taken, None

    def _settle(self, pieces: list[ReadPiece]) -> int:
        """Add those that the budget needs to the extent, and give their training tokens."""
        store, barred = self._run.store, self._resolved.barred
        while True:
            held = self._hold_out(pieces)
            stale = [
                n for n, (_, each) in enumerate(held) if held_in(store, pieces[n].tokens, barred, each.meta["rows"])
            ]
            if not stale:
                break
            for number in stale:
                pieces[number] = pieces[number].without_barred()
        before = len(self._extent.pieces)
        for piece, (job, held_out) in zip(pieces, held, strict=False):
            places = self._origins.places(piece.cut.piece)
            own = None if self._reader.join else places
            kept = KeptPiece(
                piece.cut.piece, own, piece.text, piece.tokens, held_out, piece.screened, job, piece.sketches
            )
            self._origins.add(kept, places)
        self._search.settle(self._located.source, self._extent.pieces[before:])
        tokens = sum(each.meta["train"]["tokens"] for _, each in held)
        self._missing, self._unsettled = self._missing - tokens, 0
        return tokens

    def _hold_out(self, pieces: list[ReadPiece]) -> list[tuple[Job[Any, Any], HeldOut]]:
        """Of the first pieces, up to the one in which the budget is met."""
        if not pieces:
            return []
        make = partial(self._run.make_all, title=self._located.title, source=self._located.source.name)
        verdicts = self._search.look(self._located.source, pieces, self._located.title)
        self._extent.searches |= {each.search.id: each.search for each in verdicts if each.search}
        held: list[tuple[Job[Any, Any], HeldOut]] = []
        missing = self._missing
        while missing > 0 and (rest := pieces[len(held) :]):
            # Those that cannot meet the budget go at once, and keep their keys under any other.
            whole = sum(total < missing for total in accumulate(piece.passed.meta["tokens"] for piece in rest))
            budget, numbered = None if whole else int(missing), enumerate(rest[: whole or 1], len(held))
            jobs = [holdout.job(each.tokens, each.screened, self._rule, budget, verdicts[n]) for n, each in numbered]
            made = make(jobs)
            missing -= sum(each.meta["train"]["tokens"] for each in made)
            held += zip(jobs, made, strict=True)
        return held

    def _unknown_warnings(self) -> list[str]:
        if not (unknown := self._resolved.unknown):
            return []
        results = [kept.holdout.meta for kept in self._extent.pieces]
        framing = (self._spec.begin + self._spec.end).count(unknown.id)
        count = sum(result["unknown"] - framing * result["documents"] for result in results)
        if count <= _UNKNOWN_SHARE * (total := sum(result["tokens"] for result in results)):
            return []
        return [
            f"{count / total:.2%} of the tokens read ({count:,} of {total:,}) are the unknown token {unknown.token}, "
            "and their text is lost: choose a tokenizer that can spell it, such as gpt2"
        ]

    def _refuse_unseen_fields(self, within: str = "") -> None:
        """It is the recipe's fault, so neither `on_error` nor a fallback hides it."""
        if self._unseen and self._read_rows:
            fault = lacks_field(self._located.reading, next(iter(self._unseen)), self._located.listing.files)
            raise RecipeError(f'source "{self._located.source.name}": {within}{fault}')
