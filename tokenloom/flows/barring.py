"""Keeps barred documents, which are those that hold a forgotten text, out of a piece.

The bars are in a job's key only if they take something from its piece. So a new bar leaves the keys of all pieces
without barred documents alone, and a store that has a piece from before the bar makes what an empty one would.
"""

from collections.abc import Callable
from typing import Any

from tokenloom.curation.bars import NO_BARS, Bars
from tokenloom.steps import bars as bars_step
from tokenloom.steps import documents
from tokenloom.steps.step import Job
from tokenloom.steps.text import Stored, Text
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.barred import barred_in, holders_among
from tokenloom.tasks.runner import Runner

Make = Callable[[Job[Any, Any]], Artifact]


class Barring:
    """Makes one piece's text without its barred documents. In a store with no bars, it adds no job."""

    def __init__(self, run: Runner, make: Make, bars: Bars) -> None:
        self._run, self._make, self._bars = run, make, bars
        # What was made only to look for barred documents. A dataset names these, so that gc keeps them for a repeat.
        self.checks: list[Artifact] = []

    def in_file(self, text: Text) -> Text:
        """A plain file's documents. They are stored only if some must be left out."""
        if not self._holds_barred(text):
            return text
        return text.stored_in(self._make(self._clean_job(text)))

    def stored(self, text: Text) -> Text:
        """The documents of a download, an extraction or a transform. Barred ones are never written."""
        if self._bars and self._run.has(self._clean_job(text)):
            return text.stored_in(self._make(self._clean_job(text)))
        table = self._make(documents.job(text, self._bars))
        if "barred" not in table.meta and self._holds_barred(text.stored_in(table)):  # it is from before the bar
            table = self._make(self._clean_job(text, known=table))
        return text.stored_in(table)

    def remade(self, job_under: Callable[[Bars], Job[Any, Any]]) -> Stored:
        """The documents of a cheap stage. It runs under the bars, and if they take nothing, again without them."""
        table = self._make(job_under(self._bars))
        if not self._bars or "barred" in table.meta:
            return table
        self.checks.append(table)
        return self._make(job_under(NO_BARS))

    def _clean_job(self, text: Text, known: Stored | None = None) -> Job[Any, Any]:
        """The job that stores a piece which is known to have barred documents, without them."""
        return documents.job(text, self._bars, known).rekeyed(bars=self._bars.digest)

    def _holds_barred(self, text: Text) -> bool:
        if not self._bars:
            return False
        check = self._make(bars_step.job(text, self._bars))
        if check.meta["barred"] and text.stored:  # a dataset that named it would name the table with the text, too
            return True
        self.checks.append(check)
        return bool(check.meta["barred"])


def remove_barred_rows(run: Runner) -> None:
    """Delete what this run has stored of rows that then turned out to be part of a barred document.

    Rows are stored before they are joined, edited or given their fields, so nothing could keep them out.
    """
    texts = {name: each for name, each in dict(run.artifacts).items() if each.step in ("documents", "join", "edit")}
    later_stages = [each for each in texts.values() if each.inputs or each.step == "join"]
    barred = barred_in(later_stages)
    if not barred or not any(map(run.made, texts)):
        return
    for name, files in holders_among(run.store, texts, barred).items():
        if run.made(name):
            run.store.files.each(run.store.files.delete, [file.path for file in files])
