"""One piece by itself, through download, join, tokenize, measure and screen."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from tokenloom.flows.origins import Origins
from tokenloom.flows.read_ahead import Cut
from tokenloom.flows.resolve import Located, Resolved
from tokenloom.recipe.model import Recipe
from tokenloom.sources.locations import all_text
from tokenloom.steps import download, join, measure, screen, tokenize
from tokenloom.steps.documents import RULES, Input, Stored
from tokenloom.steps.screen import Screened
from tokenloom.steps.step import Job
from tokenloom.steps.tokenize import Tokenized
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.barred import held_in, holders_among
from tokenloom.storage.files import Files
from tokenloom.tasks.runner import Runner
from tokenloom.waiting import settle

_ALL_SAMPLED = 16  # of a source's pieces, in a plan; and then one in as many


@dataclass
class ReadPiece:
    cut: Cut
    text: Stored | None
    tokens: Tokenized
    screened: Screened | None
    sketches: measure.Measured | None
    without_barred: Callable[[], "ReadPiece"]

    @property
    def passed(self) -> Tokenized | Screened:
        """Whichever has the last word on its documents."""
        return self.screened or self.tokens


class PieceReader:
    def __init__(self, run: Runner, recipe: Recipe, resolved: Resolved, located: Located, origins: Origins) -> None:
        self._run, self._resolved, self._located, self._origins = run, resolved, located, origins
        source = located.source
        self._sample, self._screening = (source.sample, recipe.sample_seed), resolved.screenings.get(source.name)
        start = None if all_text(source, located.listing.files) else source.document_start
        self.join = join.Rule(join_rows=source.join_rows, document_start=start) if source.join_rows or start else None
        if self.join and located.reading.carries_fields:
            self.join["fields"] = True
        if self.join and located.reading.holdout_by:
            self.join["grouped"] = True
        template = resolved.pins.template
        may_chat = located.reading.is_chat or source.transform
        self._chat = tokenize.Chat(template, source.train_on) if template and may_chat else None
        self.last_join: Future[Stored] | None = None
        self._artifacts: dict[str, Artifact] = {}
        bytewise = resolved.pins.tokenizer.meta["engine"] == "bytes"
        self._ratio, self._guessed = source.sample * (1 if bytewise else tokenize.TOKENS_PER_BYTE), count()

    def start(self, cut: Cut) -> Callable[[], ReadPiece]:
        """A join needs the one before it, so this is called in the pieces' order where there are joins."""
        if not self.join:
            return partial(self._read, cut)
        before, self.last_join = self.last_join, Future[Stored]()
        return partial(self._read, cut, self._origins.places(cut.piece), before, self.last_join)

    def _read(
        self,
        cut: Cut,
        places: list[tuple[int, int]] | None = None,
        before: Future[Stored] | None = None,
        joined: Future[Stored] | None = None,
        *,
        heed_bars: bool = False,
    ) -> ReadPiece:
        barred, rule, make = self._resolved.barred, self.join, partial(self._make, cut, heed_bars)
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
        documents = piece.stored_in(text).sampled(*self._sample)
        encoded = documents.grouped() if self._located.reading.holdout_by else documents
        tokens = make(tokenize.job(encoded, self._resolved.pins.tokenizer, barred, self._chat, self._guess(cut, piece)))
        if not self._run.made(tokens) and piece.size:
            self._ratio = tokens.meta["tokens"] / piece.size
        screened, sketches = self._screen(cut, documents, tokens)
        again = partial(self._read, cut, places, before, heed_bars=True)
        return ReadPiece(cut, text, tokens, screened, sketches, again)

    def _guess(self, cut: Cut, piece: Input) -> Callable[[Files], int]:
        """A plan's estimate of its tokens: from a sample of it if it is local, or else from the pieces before it."""
        tokenizer, reading = self._resolved.pins.tokenizer, self._located.reading

        def guess(files: Files) -> int:
            local = piece.size and not any(file.remote for file in cut.piece.files)
            if local and ((number := next(self._guessed)) < _ALL_SAMPLED or not number % _ALL_SAMPLED):
                tokens = tokenize.sampled_tokens(files, cut.load(), reading, tokenizer, self._chat)
                self._ratio = tokens * self._sample[0] / piece.size
            return round(piece.size * self._ratio)

        return guess

    def _screen(self, cut: Cut, documents: Input, tokens: Tokenized) -> tuple[Screened | None, measure.Measured | None]:
        if not self._screening:
            return None, None
        barred, make = self._resolved.barred, partial(self._run.make, source=self._located.source.name)
        measured = [
            make(measure.job(documents, each, barred), f"{cut.title}: {each.kind}", after=cut.after)
            for each in self._screening.measures
        ]
        sketches = next((each for each in measured if each.params["kind"] == "sketches"), None)
        return make(screen.job(tokens, measured, self._screening.rule, barred), cut.title), sketches

    def _make(self, cut: Cut, heed_bars: bool, job: Job[Any, Any]) -> Artifact:
        """With `heed_bars`, an artifact from before one of its documents was barred is made again without it."""
        run, located = self._run, self._located
        make = partial(run.make, title=cut.title, source=located.source.name, after=cut.after)
        artifact = make(job)
        if artifact.meta["problems"] and "rules" not in artifact.meta:  # they may have been passing, or no faults
            artifact = make(job := job.rekeyed(rules=RULES))
        if tokenize.by_faulty_tiktoken(artifact):
            artifact = make(job := job.rekeyed(library_from="0.11"))
        if heed_bars and (held := held_in(run.store, artifact, self._resolved.barred)):
            artifact = make(job.rekeyed(without=[f"{value:016x}" for value in held]))
        if self.join:
            self._artifacts[artifact.id] = artifact
        return artifact

    def remove_barred_rows(self) -> None:
        """Rows show that they are part of a barred document only once they are joined. Then this run's copies go."""
        store, barred = self._run.store, self._resolved.barred
        for name, files in holders_among(store, self._artifacts if barred else {}, barred).items():
            if self._run.made(self._artifacts[name]):
                store.files.each(store.files.delete, [file.path for file in files])
