"""One source's pieces, through download, join and tokenize to its holdout, and no further than its budget needs."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial

from tokenloom.flows.resolved import Located, Resolved
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.options import all_text
from tokenloom.sources.pieces import Cutter, Piece, bundles
from tokenloom.steps import download, holdout, join, tokenize
from tokenloom.steps.contribution import Part
from tokenloom.steps.feed import RULES, Feed
from tokenloom.steps.job import Job
from tokenloom.steps.ledger import Ledger
from tokenloom.steps.sieve import Rules, Sieve
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.barred import held_in, holders_among
from tokenloom.storage.layout import INDEX
from tokenloom.storage.tables import read_columns
from tokenloom.tasks.run import Run
from tokenloom.tokenizing.unknown import unknown_warnings
from tokenloom.waiting import ahead, settle, spawn

TOKENS_PER_BYTE = 0.25  # of English web text; for estimates alone


def expected_tokens(parts: list[Located], budget: int | None) -> float:
    return budget or TOKENS_PER_BYTE * sum(file.size or 0 for part in parts for file in part.listing.files)


@dataclass
class Unit:
    title: str
    piece: Piece
    feed: Feed
    places: list[tuple[int, int]]
    read_share: float  # of the source's bytes, once this piece is done
    after: "Future[Artifact] | None" = None  # the join before it
    joined: Future[Artifact] = field(default_factory=Future)


class PartReader:
    def __init__(self, run: Run, resolved: Resolved, located: Located, rules: Rules) -> None:
        self._run, self._resolved, self._located, self._rules = run, resolved, located, rules
        source, files = located.source, located.listing.files
        start = None if all_text(source, files) else source.document_start
        self._join = {"join_rows": source.join_rows, "document_start": start} if source.join_rows or start else None
        self._ledger = Ledger(source, run.store.files)
        self._sieve = Sieve(rules)
        self._read_bytes = 0
        self._any_made = False
        self._artifacts: dict[str, Artifact] = {}
        self.unfetched: list[tuple[InputFile, int, int]] = []  # a file, its size, and the text in its known pieces

    def read(self) -> Part:
        run, located, budget = self._run, self._located, self._rules.budget
        pieces: list[tuple[Artifact, holdout.Places]] = []
        barred = self._resolved.barred
        with ExitStack() as cutters, closing(ahead(self._start, self.units(cutters), self._wanted)) as results:
            cutters.callback(self._remove_barred_rows)
            for unit, (documents, tokens) in results:
                if barred and self._sieve.reaches(read_columns(run.store.files, tokens.files[INDEX]), barred):
                    documents, tokens = self.through_steps(replace(unit, joined=Future()), heed_bars=True)
                pieces.append((tokens, None if self._join else unit.places))
                rows = self._sieve.sift(read_columns(run.store.files, tokens.files[INDEX])) if budget else None
                self._ledger.enter(unit.piece, unit.places, documents)
                self._ledger.check(tokens, pieces[-1][1], rows)
                self._read_bytes += unit.piece.size
                self._any_made |= run.made(tokens)
                run.progress.encoded(tokens.meta["tokens"] if run.made(tokens) else 0)
                expected = expected_tokens([located], budget)
                run.progress.reading(located.source.name, max(self._sieve.tokens, expected * unit.read_share), expected)
                if self._sieve.full:
                    break
        parted = run.make(holdout.job(pieces, self._rules), located.title, located.source.name)
        lost = unknown_warnings(run.store, self._resolved.tokenizer, self._resolved.unknown, [ids for ids, _ in pieces])
        for warning in self._ledger.close(parted) + lost:
            run.notice(f'source "{located.source.name}": {warning}')
        got = min(parted.meta["train"]["tokens"], budget or 2**63)
        ledger = self._ledger
        return Part(located.config, located.listing.pin, parted, got, ledger.skipped, ledger.origins, ledger.bad_rows)

    def _remove_barred_rows(self) -> None:
        """Rows show that they are part of a barred document only once they are joined. Then this run's copies go."""
        store = self._run.store
        if self._join and self._resolved.barred:
            for name, files in holders_among(store, self._artifacts, self._resolved.barred).items():
                if self._run.made(self._artifacts[name]):
                    store.files.each(store.files.delete, [file.path for file in files])

    def _wanted(self, under_way: Sequence[Unit]) -> bool:
        if len(under_way) > self._run.workers.count + 1:
            return False
        if self._rules.budget is None:
            return True
        # Until something had to be made, only pieces that are certainly needed start: a repeat must do no work.
        per_byte = 1.05 * self._sieve.tokens / max(1, self._read_bytes) if self._any_made else 1
        return self._sieve.tokens + per_byte * sum(unit.piece.size for unit in under_way) < self._rules.budget

    def units(self, cutters: ExitStack, *, fetch: bool = True) -> Iterator[Unit]:
        """Without `fetch`, remote files give only the pieces that are known, and the rest goes to `unfetched`."""
        located, ledger = self._located, self._ledger
        total = max(1, sum(file.size or 0 for file in located.listing.files))
        before = 0
        after = None
        groups = list(bundles(located.listing.files))
        for count, files in enumerate(groups, 1):
            cutter = Cutter(files, located.reading, located.source.skip_docs - ledger.skipped, self._run.store)
            cutters.callback(cutter.close)
            reach = known = 0
            for part, (piece, load) in enumerate(cutter.pieces(known_only=files[0].remote and not fetch)):
                reach = sum(file.size or 0 for file in files[: piece.slices[-1].file]) + piece.slices[-1].reach
                known += piece.size
                ledger.count_unread(piece)
                if piece.wanted:
                    title = f"{located.title} {count}/{len(groups)}" + (f" piece {part + 1}" if part else "")
                    feed = Feed.of_piece(piece, load, located.reading)
                    yield (unit := Unit(title, piece, feed, ledger.places(piece), (before + reach) / total, after))
                    after = unit.joined
            size = sum(file.size or 0 for file in files)
            before += size
            if not cutter.complete:
                self.unfetched.append((files[0], size, known))
        if self._join and after:
            yield Unit(f"{located.title} end", Piece([], []), Feed.of_artifact(None), [], 1, after)

    def _start(self, unit: Unit) -> Future[tuple[Artifact | None, Artifact]]:
        return spawn(lambda: self.through_steps(unit))

    def through_steps(self, unit: Unit, *, heed_bars: bool = False) -> tuple[Artifact | None, Artifact]:
        """The artifact that holds the piece's text, if any does, and the one that holds its ids."""
        barred, rule = self._resolved.barred, self._join
        heeded = barred if heed_bars else []

        def downloaded() -> Artifact | None:
            if not any(file.remote for file in unit.piece.files):
                return None
            return self._make(download.job(unit.feed, barred, to_join=bool(rule)), unit, [] if rule else heeded)

        def feed(artifact: Artifact | None) -> Feed:
            return Feed.of_artifact(artifact) if artifact else unit.feed

        def joined() -> Artifact:
            rows = feed(downloaded())
            before = unit.after.result() if unit.after else None
            return self._make(join.job(rows, unit.piece, unit.places, rule or {}, before, barred), unit, heeded)

        if rule:
            settle(unit.joined, joined)
        documents = unit.joined.result() if rule else downloaded()
        job = tokenize.job(feed(documents), self._resolved.tokenizer, barred)
        return documents, self._make(job, unit, heeded)

    def _make(self, job: Job, unit: Unit, barred: list[int]) -> Artifact:
        """The job's artifact, or, if that was made before one of its documents was barred, a new one without it."""
        run, located = self._run, self._located
        make = partial(run.make, title=unit.title, source=located.source.name, after=[f"resolve/{located.title}"])
        artifact = make(job)
        if artifact.meta["problems"] and "rules" not in artifact.meta:  # they may have been passing, or no faults
            artifact = make(job := replace(job, params=job.params | {"rules": RULES}))
        if tokenize.by_faulty_tiktoken(artifact):
            artifact = make(job := replace(job, params=job.params | {"library_from": "0.11"}))
        if held := held_in(run.store, artifact, barred):
            artifact = make(replace(job, params=job.params | {"without": [f"{value:016x}" for value in held]}))
        self._artifacts[artifact.id] = artifact
        return artifact
