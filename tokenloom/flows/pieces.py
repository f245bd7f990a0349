"""What each piece of a source goes through, and what comes of it. `graph.read_piece` takes it there."""

from dataclasses import dataclass
from typing import NamedTuple

from tokenloom.curation.bars import Bars
from tokenloom.errors import RecipeError
from tokenloom.flows.resolve import Located, Resolved
from tokenloom.flows.screening import Screening, screening_of
from tokenloom.flows.window import Cut
from tokenloom.hashing import Sides
from tokenloom.randomness import derive_key
from tokenloom.recipe.model import Recipe, Source
from tokenloom.sources.documents import Sample
from tokenloom.sources.locations import all_text
from tokenloom.steps import edit, holdout, join, tokenize
from tokenloom.steps.measure import SKETCHES, Measured
from tokenloom.steps.screen import Screened
from tokenloom.steps.text import Stored
from tokenloom.steps.tokenizer import Pinned
from tokenloom.storage.artifacts import Artifact
from tokenloom.tokenizing.encoder import Spec


@dataclass(frozen=True)
class Chain:
    """A source's settings for each step, in the steps' order."""

    located: Located
    join: join.Rule | None
    bars: Bars
    sample: Sample
    edit: edit.Rule | None
    tokenizer: Pinned
    chat: tokenize.Chat | None
    foreign_ids: bool  # its rows of ids, if it has any, are another tokenizer's
    screening: Screening
    holdout: holdout.Rule

    @property
    def source(self) -> Source:
        return self.located.source

    def terms(self, cut: Cut) -> tokenize.Terms:
        """What tokenizing a piece depends on, beyond its text and the tokenizer."""
        terms = tokenize.Terms()
        if self.located.is_identified:
            terms["identified"] = True
        if self.foreign_ids:
            terms["foreign_ids"] = True
        side = cut.piece.files[0].side if cut.piece.files else None
        if side is not None and not self.source.validation_only:
            terms["side"] = side
        return terms


class ReadPiece(NamedTuple):
    """A piece that has been read, with the artifact of each step so far."""

    cut: Cut
    text: Stored | None  # None if the steps read it from its file
    tokens: tokenize.Tokenized
    measured: dict[str, Measured]  # by name
    screened: Screened | None
    checks: list[Artifact]  # the jobs that looked for barred documents in it

    @property
    def sketches(self) -> Measured | None:
        """What `near_dedupe` compares its documents by."""
        return self.measured.get(SKETCHES.name)

    @property
    def passed(self) -> tokenize.Tokenized | Screened:
        """The artifact that counts the documents and tokens which passed the rules, if there are any rules."""
        return self.screened or self.tokens


def chain_of(recipe: Recipe, resolved: Resolved, located: Located, models: dict[str, Artifact]) -> Chain:
    """Work out a source's settings for each step. `models` are those behind its scores."""
    if located.is_identified and not resolved.identified:  # the sources before it were not searched with it in mind
        raise RecipeError(f'the reserve "{located.source.name}" has web pages: say so with extract: main')
    source, template = located.source, resolved.pins.template
    may_chat = located.reading.is_chat or source.transform or located.parent
    return Chain(
        located=located,
        join=_join_rule(located),
        bars=resolved.bars,
        sample=Sample(source.sample, _sample_seed(recipe, located)),
        edit=edit.Rule.of(source.edit, source.edit_version, recipe.folder or "") if source.edit else None,
        tokenizer=resolved.pins.tokenizer,
        chat=tokenize.Chat(template, source.train_on) if template and may_chat else None,
        foreign_ids=_has_foreign_ids(located, resolved),
        screening=screening_of(recipe, source, resolved.pins.benchmarks, models),
        holdout=_holdout_rule(recipe, resolved, source),
    )


def _sample_seed(recipe: Recipe, located: Located) -> int:
    """The seed of a source's `sample`.

    A source that reads a version has a seed of its own. Its parent may be a sample itself, and under the same seed a
    larger share of that would be all of it.
    """
    if not located.parent:
        return recipe.sample_seed
    return derive_key(f"sample of {located.parent.version.name}", recipe.sample_seed) >> 1


def _has_foreign_ids(located: Located, resolved: Resolved) -> bool:
    if not located.parent or located.source.transform:
        return False
    return located.parent.tokenizer["digest"] != resolved.pins.tokenizer.meta["digest"]


def _join_rule(located: Located) -> join.Rule | None:
    source = located.source
    start = source.document_start
    if all_text(source, located.listing.files):  # text files are split at their document starts as they are cut
        start = None
    if not (source.join_rows or start):
        return None
    return join.Rule(join_rows=source.join_rows, document_start=start, grouped=bool(located.reading.holdout_by))


def _holdout_rule(recipe: Recipe, resolved: Resolved, source: Source) -> holdout.Rule:
    sides = Sides.of(1) if source.validation_only else Sides.of(recipe.holdout.fraction, recipe.holdout.test_fraction)
    if not resolved.unknown:
        return holdout.Rule(sides, None)
    dtype = Spec.of(resolved.pins.tokenizer.meta).dtype
    return holdout.Rule(sides, holdout.Unknown(id=resolved.unknown.id, dtype=dtype))
