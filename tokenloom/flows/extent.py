"""One source's pieces, through download, join, tokenize, copies and holdout, and no further than its budget needs.

A piece can give no more tokens than it has. So each round takes pieces until they could meet what is missing, drops
what must go, and looks again. Rounds follow from the pieces' content alone, so a repeat finds every job in the store.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from tokenloom.errors import SourceError
from tokenloom.flows.origins import Origins
from tokenloom.flows.read_ahead import Cut, ReadAhead
from tokenloom.flows.resolve import Located, Resolved
from tokenloom.hashing import first_validation_bucket
from tokenloom.recipe.model import Recipe
from tokenloom.sources.locations import all_text
from tokenloom.sources.pieces import Piece
from tokenloom.steps import copies, download, holdout, join, tokenize
from tokenloom.steps.copies import Exclusion
from tokenloom.steps.documents import RULES, Input, Stored
from tokenloom.steps.holdout import HeldOut
from tokenloom.steps.select import Extent, KeptPiece
from tokenloom.steps.step import Job
from tokenloom.steps.tokenize import TOKENS_PER_BYTE, Tokenized
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.barred import held_in, holders_among
from tokenloom.storage.reasons import Reason
from tokenloom.tasks.runner import Runner
from tokenloom.tokenizing.encoder import Spec
from tokenloom.waiting import settle

_UNKNOWN_SHARE = 0.001  # of a source's tokens, past which the build warns


def expected_tokens(configs: list[Located], budget: int | None) -> float:
    return budget or TOKENS_PER_BYTE * sum(file.size or 0 for each in configs for file in each.listing.files)


@dataclass
class _Tokenized:
    cut: Cut
    text: Stored | None
    tokens: Tokenized
    without_barred: Callable[[], "_Tokenized"]


class ExtentReader:
    def __init__(
        self,
        run: Runner,
        recipe: Recipe,
        resolved: Resolved,
        located: Located,
        budget: int | None,
        exclusions: list[Exclusion],
    ) -> None:
        self._run, self._resolved, self._located, self._exclusions = run, resolved, located, exclusions
        source, self._dedupe = located.source, recipe.dedupe
        start = None if all_text(source, located.listing.files) else source.document_start
        self._join = join.Rule(join_rows=source.join_rows, document_start=start) if source.join_rows or start else None
        self._spec, unknown = Spec.of(resolved.pins.tokenizer.meta), resolved.unknown
        self._rule = holdout.Rule(
            0 if source.validation_only else first_validation_bucket(recipe.holdout.fraction),
            holdout.Unknown(id=unknown.id, dtype=self._spec.dtype) if unknown else None,
        )
        self._extent = Extent(located.config, located.listing.pin, budget)
        self._origins = Origins(source, run.store.files, self._extent)
        self._missing = budget or math.inf
        self._unsettled = 0  # the tokens of the pieces in this round
        self._read_tokens = self._read_bytes = 0
        self._any_made = False
        self._last_join: Future[Stored] | None = None
        self._artifacts: dict[str, Artifact] = {}

    def read(self) -> Extent:
        ahead = ReadAhead(self._run, self._located, self._start, self._room, in_order=bool(self._join))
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
        finally:
            self._remove_barred_rows()
        for warning in [*self._origins.close(), *self._unknown_warnings()]:
            self._run.notice(f'source "{self._located.source.name}": {warning}')
        return self._extent

    # Each piece by itself.

    def _start(self, cut: Cut) -> Callable[[], _Tokenized]:
        """A join needs the one before it, so this is called in the pieces' order where there are joins."""
        if not self._join:
            return partial(self._tokenize, cut)
        before, self._last_join = self._last_join, Future[Stored]()
        return partial(self._tokenize, cut, self._origins.places(cut.piece), before, self._last_join)

    def _tokenize(
        self,
        cut: Cut,
        places: list[tuple[int, int]] | None = None,
        before: Future[Stored] | None = None,
        joined: Future[Stored] | None = None,
        *,
        heed_bars: bool = False,
    ) -> _Tokenized:
        barred, rule, make = self._resolved.barred, self._join, partial(self._make, cut, heed_bars)
        piece = Input.of_piece(cut.piece, cut.load, self._located.reading)

        def downloaded() -> Stored | None:
            if not any(file.remote for file in cut.piece.files):
                return None
            return self._make(cut, heed_bars and not rule, download.job(piece, barred, to_join=bool(rule)))

        def join_rows(rule: join.Rule) -> Stored:
            rows = piece.stored_in(downloaded())
            return make(join.job(rows, cut.piece, places or [], rule, before.result() if before else None, barred))

        if rule:
            settle(joined := joined or Future(), partial(join_rows, rule))
        text = joined.result() if joined else downloaded()
        tokens = make(tokenize.job(piece.stored_in(text), self._resolved.pins.tokenizer, barred))
        return _Tokenized(cut, text, tokens, partial(self._tokenize, cut, places, before, heed_bars=True))

    def _make(self, cut: Cut, heed_bars: bool, job: Job[Any, Any]) -> Artifact:
        """With `heed_bars`, an artifact from before one of its documents was barred is made again without it."""
        run, located = self._run, self._located
        make = partial(run.make, title=cut.title, source=located.source.name, after=[located.key])
        artifact = make(job)
        if artifact.meta["problems"] and "rules" not in artifact.meta:  # they may have been passing, or no faults
            artifact = make(job := job.rekeyed(rules=RULES))
        if tokenize.by_faulty_tiktoken(artifact):
            artifact = make(job := job.rekeyed(library_from="0.11"))
        if heed_bars and (held := held_in(run.store, artifact, self._resolved.barred)):
            artifact = make(job.rekeyed(without=[f"{value:016x}" for value in held]))
        if self._join:
            self._artifacts[artifact.id] = artifact
        return artifact

    def _room(self, pieces: int) -> float:
        """How many bytes may be under way, given that so many pieces are.

        Until something had to be made, only pieces that are certainly needed start: a repeat must do no work.
        """
        missing = self._missing - self._unsettled
        if self._any_made and pieces < self._run.capacity and self._extent.budget:
            per_byte = 1.05 * (self._extent.budget - missing) / max(1, self._read_bytes)
            return missing / min(1, max(per_byte, 1e-9))
        return missing

    def _pieces(self, ahead: ReadAhead[_Tokenized]) -> Iterator[_Tokenized]:
        run, expected = self._run, expected_tokens([self._located], self._extent.budget)
        for cut, piece in ahead:
            self._origins.count_unread(cut.piece)
            if piece:
                self._any_made |= run.made(piece.tokens)
                self._read_bytes += cut.piece.size
                self._read_tokens += (tokens := piece.tokens.meta["tokens"])
                self._unsettled += tokens
                run.progress.encoded(tokens if run.made(piece.tokens) else 0)
                done = expected - self._missing + self._unsettled if self._extent.budget else 0
                run.progress.reading(self._located.source.name, max(done, expected * cut.share), expected)
                yield piece
        if self._last_join:  # one more, with no piece, finishes the open rows
            yield self._start(Cut(f"{self._located.title} end", Piece([], []), lambda: Piece([], []), 1))()

    # A round of pieces.

    def _take(self, pieces: Iterator[_Tokenized], tokens: float) -> tuple[list[_Tokenized], SourceError | None]:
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

    def _settle(self, pieces: list[_Tokenized]) -> int:
        """Add those that the budget needs to the extent, and give their training tokens."""
        store, barred = self._run.store, self._resolved.barred
        while True:
            sides = self._hold_out(pieces)
            stale = [n for n, each in enumerate(sides) if held_in(store, pieces[n].tokens, barred, each.meta["rows"])]
            if not stale:
                break
            for number in stale:
                pieces[number] = pieces[number].without_barred()
        for piece, held_out in zip(pieces, sides, strict=False):
            places = self._origins.places(piece.cut.piece)
            self._origins.add(
                KeptPiece(piece.cut.piece, None if self._join else places, piece.text, piece.tokens, held_out), places
            )
        tokens = sum(each.meta["train"]["tokens"] for each in sides)
        self._missing, self._unsettled = self._missing - tokens, 0
        return tokens

    def _hold_out(self, pieces: list[_Tokenized]) -> list[HeldOut]:
        """Of the first pieces, up to the one in which the budget is met."""
        if not pieces:
            return []
        make = partial(self._run.make_all, title=self._located.title, source=self._located.source.name)
        tokenized = [piece.tokens for piece in pieces]
        own = Exclusion(Reason.DUPLICATE, self._extent.rows_files if self._dedupe else [])
        searches = [
            copies.Search(each) for each in make(copies.jobs(tokenized, [*self._exclusions, own], dedupe=self._dedupe))
        ]
        sides: list[HeldOut] = []
        missing = self._missing
        while missing > 0 and (rest := tokenized[len(sides) :]):
            # Those that cannot meet the budget go at once, and keep their keys under any other.
            whole = sum(total < missing for total in accumulate(piece.meta["tokens"] for piece in rest))
            budget, numbered = None if whole else int(missing), enumerate(rest[: whole or 1], len(sides))
            made = make([holdout.job(piece, self._rule, budget, searches, number) for number, piece in numbered])
            missing -= sum(each.meta["train"]["tokens"] for each in made)
            sides += made
        return sides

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

    def _remove_barred_rows(self) -> None:
        """Rows show that they are part of a barred document only once they are joined. Then this run's copies go."""
        store, barred = self._run.store, self._resolved.barred
        for name, files in holders_among(store, self._artifacts if barred else {}, barred).items():
            if self._run.made(self._artifacts[name]):
                store.files.each(store.files.delete, [file.path for file in files])
