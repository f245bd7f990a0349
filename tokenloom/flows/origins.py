"""The account of one source as it is read: which files gave rows, and which rows were bad.

An origin is a file, or a member of an archive. Pieces know no names, so that they serve wherever their bytes turn up.
This is where their numbers turn back into files and lines, and where bad rows are raised.
"""

from collections import Counter, defaultdict
from typing import cast

from tokenloom.errors import BadRowError, SourceError
from tokenloom.flows.pieces import ReadPiece
from tokenloom.flows.resolve import Located
from tokenloom.sources.documents import Emptied, Problem, fields_of
from tokenloom.sources.encoding import BINARY
from tokenloom.sources.formats import passed_over
from tokenloom.sources.locations import idle_option
from tokenloom.sources.pieces import OriginNumbers, Piece
from tokenloom.sources.slices import WRONG_TYPE
from tokenloom.steps.holdout import HeldOut, HoldoutJob
from tokenloom.steps.select import Extent, KeptPiece
from tokenloom.steps.text import emptied_slices, read_problems
from tokenloom.storage.files import Files
from tokenloom.storage.layout import BadRowReport, Origin, OriginSlice
from tokenloom.storage.reasons import NO_DOCUMENT

_DEFAULT_BAD_SHARE = 0.1
_DEFAULT_BAD_ROWS = 10


class Origins:
    """Adds each kept piece to an extent, with the files that it came from and its bad rows."""

    def __init__(self, located: Located, files: Files, extent: Extent, *, joined: bool) -> None:
        self._located, self._source, self._files, self._extent = located, located.source, files, extent
        self._joined = joined  # a join has numbered its rows within the source already
        self._numbers = OriginNumbers()
        self._fieldless: Problem | None = None
        self._bad_pages = 0  # among the bad rows. They fail no build
        self._formats: set[str] = set()
        self._passed_over = Counter[str]()  # members of archives, under the first of their kind
        self._emptied: dict[int, list[Emptied]] = defaultdict(list)  # by origin

    def count_unread(self, piece: Piece) -> None:
        """Note what no worker will see: the rows within skip_docs, and the members that are not data."""
        for cut in piece.slices:
            self._extent.skipped += cut.skip
            if cut.passed_over:
                self._passed_over[cut.member] += cut.passed_over
            else:
                self._formats.add(cut.format)

    def add(self, read: ReadPiece, job: HoldoutJob, held_out: HeldOut) -> KeptPiece:
        """Add a piece to the extent, and raise or report its bad rows."""
        piece, documents = read.cut.piece, read.text
        places = self._numbers.places(piece)
        own_places = None if self._joined else places
        kept = KeptPiece(
            piece, own_places, read.text, read.tokens, read.measured, read.screened, read.checks, held_out, job
        )
        self._extent.pieces.append(kept)
        for cut, (number, _) in zip(piece.wanted, places, strict=True):
            file = piece.files[cut.file]
            if number == len(self._extent.origins):
                name = cut.label_in(file)
                origin = {"source": self._source.name, "file": name, **file.pin(), "lined": cut.lined, "slices": []}
                if self._located.reading.uses_path:
                    origin["below"] = piece.path(cut)
                self._extent.origins.append(cast(Origin, origin))
            stored = [documents.id] if documents else []
            self._extent.origins[number]["slices"].append(
                OriginSlice(kind=cut.kind, digest=cut.digest, first_row=cut.first_row, at=cut.at, documents=stored)
            )
        if documents and not places:  # the last join
            self._extent.origins[-1]["slices"][-1]["documents"].append(documents.id)
        for each in emptied_slices(kept.tokens.meta):
            self._emptied[places[each.origin][0]].append(each)
        self._check(kept)
        return kept

    def _check(self, kept: KeptPiece) -> None:
        """Raise or report the piece's bad rows, as far as the extent goes."""
        places, tokens, holdout = kept.places, kept.tokens, kept.holdout
        bad = holdout.meta["dropped"].get("bad_row", 0)  # those within the extent, which are the first ones
        for found in sorted(read_problems(self._files, tokens), key=lambda problem: (problem.origin, problem.row)):
            problem = found.placed(places) if places else found
            if problem.kind == "fieldless":
                if found.origin <= holdout.meta["last_origin"] or holdout.meta["rows"] == tokens.meta["rows"]:
                    self._fieldless = self._fieldless or problem
                    if self._source.on_bad_row == "fail":
                        raise BadRowError(self._message(problem))
            elif bad > 0:
                bad -= 1
                if problem.kind == "fatal":  # damage, like a cut file, so a fallback may stand in
                    raise SourceError(self._message(problem))
                if problem.kind == "page":
                    self._bad_pages += 1
                elif self._source.on_bad_row == "fail":
                    raise BadRowError(f"{self._message(problem)}. To drop and count such rows, set on_bad_row: skip")
                self._extent.bad_rows.append(self._report(problem))

    def close(self) -> list[str]:
        """Raise what only the whole extent can show, and give the warnings."""
        warnings = []
        if self._passed_over:
            warnings.append(f"in its archives, {passed_over(self._passed_over.total(), list(self._passed_over))}")
        if self._formats and (idle := idle_option(self._source, self._formats)):  # what is unread may yet heed it
            warnings.append(f"as far as it was read, {idle}")
        skipped = [each["file"] for each in self._extent.bad_rows if each["reason"].startswith(BINARY)]
        if binary := [file.rpartition("/")[2] for file in skipped]:
            warnings.append(
                f"skipped {len(binary):,} binary file(s): {', '.join(binary[:3])}" + ", ..." * bool(binary[3:])
            )
        if self._bad_pages:
            warnings.append(f"{self._bad_pages:,} page(s) could not be extracted, and are counted as bad_row")
        warnings += self._emptied_by_nulls()
        rows = sum(kept.holdout.meta["rows"] for kept in self._extent.pieces)
        dropped = dict(self._extent.dropped)
        bad = len(self._extent.bad_rows) - self._bad_pages
        unusable = sum(dropped.get(reason.name.lower(), 0) for reason in NO_DOCUMENT)
        if self._fieldless and unusable == rows:
            raise SourceError(self._message(self._fieldless))
        share = self._source.max_bad_share
        allowed = max(_DEFAULT_BAD_ROWS, _DEFAULT_BAD_SHARE * rows) if share is None else share * rows
        if bad > allowed or (bad and unusable == rows):
            first = self._extent.bad_rows[0]
            raise BadRowError(
                f"{bad:,} of {rows:,} rows are bad, which is more than max_bad_share allows; "
                f"the first is {_place(first)}, which {self._why(first['reason'])}"
            )
        if unusable == rows and not (self._source.on_short == "keep" or self._source.fallback):
            counts = dropped | ({"skipped by skip_docs": self._extent.skipped} if self._extent.skipped else {})
            why = ", ".join(f"{count:,} {reason}" for reason, count in counts.items()) or "its files have no rows"
            raise SourceError(
                f"it has no documents ({'; '.join([why, *warnings])}); set on_short: keep if that may be so"
            )
        return warnings

    def _emptied_by_nulls(self) -> list[str]:
        """Warnings of the files that lost every row to `where` while they lack one of its fields."""
        files: dict[str, list[str]] = defaultdict(list)
        for number, slices in self._emptied.items():
            origin = self._extent.origins[number]
            if len(slices) == len(origin["slices"]) and any(each.undecided for each in slices):
                for name in sorted(set.intersection(*(set(each.nulls) for each in slices))):
                    files[name].append(origin["file"].rpartition("/")[2])
        return [
            f'where keeps no row of {len(names):,} file(s) in which "{name}" is always missing or null: '
            f"{', '.join(names[:3])}{', ...' * bool(names[3:])} (to keep such rows, allow for {name} IS NULL)"
            for name, names in files.items()
        ]

    def _report(self, problem: Problem) -> BadRowReport:
        origin = self._extent.origins[problem.origin]
        line = problem.line or (problem.row + 1 if origin["lined"] else None)
        return {
            "source": origin["source"],
            "file": origin["file"],
            "row": problem.row,
            "line": line,
            "reason": problem.reason,
        }

    def _message(self, problem: Problem) -> str:
        report = self._report(problem)
        return f"{report['file'] if problem.kind == 'fieldless' else _place(report)} {self._why(problem.reason)}"

    def _why(self, reason: str) -> str:
        if not reason.startswith(WRONG_TYPE):
            return reason
        names = fields_of(self._located.listing.files[0], self._located.reading)
        return f"{reason} (the fields are: {', '.join(names)})"


def _place(report: BadRowReport) -> str:
    return f"{report['file']} line {report['line']}" if report["line"] else f"{report['file']} row {report['row']}"
