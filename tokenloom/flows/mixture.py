"""Which sources are read, and for how much: budgets, configs in turn, fallbacks and the top-up."""

from collections import Counter
from functools import partial

from tokenloom.errors import SourceError
from tokenloom.flows.reader import PartReader, expected_tokens
from tokenloom.flows.resolved import Located, Resolved, blamed, locate, may_fail
from tokenloom.hashing import first_validation_bucket
from tokenloom.recipe.model import Recipe, Source
from tokenloom.steps.contribution import Contribution
from tokenloom.steps.holdout import HASHES
from tokenloom.steps.sieve import Exclusion, Rules
from tokenloom.storage.reasons import Reason
from tokenloom.tasks.run import Run

_SOURCES_AT_ONCE = 4


def gather(run: Run, recipe: Recipe, resolved: Resolved, reader: type[PartReader] = PartReader) -> list[Contribution]:
    """What each source gives, with a fallback after the source it backs. An increment with nothing fresh gives []."""
    mixture = Mixture(run, recipe, resolved, reader)
    budgets = recipe.budgets()
    for source in recipe.sources:
        run.progress.reading(source.name, 0, expected_tokens(resolved.sources[source.name], budgets[source.name]))
    by_name: dict[str, list[Contribution]] = {}
    for held_out in (True, False):  # validation-only sources first: their documents are dropped from the others
        sources = [source for source in recipe.sources if source.validation_only == held_out]
        works = [partial(mixture.fill, Contribution(source, budgets[source.name])) for source in sources]
        at_once = 1 if recipe.dedupe else min(run.workers.count, _SOURCES_AT_ONCE)  # dedupe keeps the first copy
        by_name |= zip([source.name for source in sources], run.together(works, at_once), strict=True)
    groups = [by_name[source.name] for source in recipe.sources]
    total = sum(given.tokens for group in groups for given in group)
    if (top_up := recipe.top_up) and total < (below := top_up.below or top_up.to):
        reason = f"the sources gave {total:,} tokens, fewer than {below:,}"
        groups.append(mixture.fill(Contribution(recipe.reserve(top_up.source), top_up.to - total, "top_up", reason)))
    contributions = [given for group in groups for given in group]
    empty = not any(given.tokens for given in contributions)
    errors = [error for given in contributions for error in given.errors]
    if mixture.increment:
        if empty and not errors and any("not_fresh" in given.dropped for given in contributions):
            return []
        for group in groups:
            if not any(given.tokens for given in group):
                _settle_shortfall(run, group)
    if empty:
        causes = "; ".join(errors) or _why_empty(contributions)
        raise SourceError(f"there are no training documents, so nothing to publish: {causes}")
    for given in contributions:  # a source with a budget has been reported as short
        if not (given.tokens or given.budget or given.errors or given.source.validation_only):
            run.notice(f'source "{given.source.name}" gives no training tokens: {_why_empty([given])}')
    return contributions


def _why_empty(contributions: list[Contribution]) -> str:
    dropped = sum((Counter(given.dropped) for given in contributions), Counter[str]())
    counts = "".join(f"; {count:,} {reason}" for reason, count in dropped.items())
    hint = " (fresh_from needs new data, or an earlier budget that left some)" * ("not_fresh" in dropped)
    return f"every row was held out or dropped{counts}{hint}"


class Mixture:
    def __init__(self, run: Run, recipe: Recipe, resolved: Resolved, reader: type[PartReader]) -> None:
        self._run, self._recipe, self._resolved, self._reader = run, recipe, resolved, reader
        self.increment = resolved.fresh.follows is not None
        self._exclusions = [Exclusion.of_tables(Reason.NOT_FRESH, run.store.files, resolved.fresh.indexes)]
        self._held_out: list[Exclusion] = []
        self._earlier: list[Exclusion] = []

    def fill(self, first: Contribution) -> list[Contribution]:
        """Read a source, and then its fallback if it gave too little."""
        group = self._with_fallback(first)
        if not self.increment or any(given.tokens for given in group):  # else it may be that nothing is new
            _settle_shortfall(self._run, group)
        return group

    def _with_fallback(self, given: Contribution) -> list[Contribution]:
        source, budget = given.source, given.budget
        if given.reason:
            self._run.notice(f'using "{source.name}" as the {given.used_as.replace("_", "-")}: {given.reason}')
        for part in self._resolved.sources.get(source.name) or locate(self._run, self._recipe, source):
            if budget is None or given.tokens < budget:
                self._read(given, part)
        if not budget or not source.fallback or given.tokens >= (below := min(source.fallback_below or budget, budget)):
            return [given]
        reason = "; ".join(given.errors) or f'"{source.name}" gave {given.tokens:,} tokens, fewer than {below:,}'
        reserve = Contribution(self._recipe.reserve(source.fallback), budget - given.tokens, "fallback", reason)
        return [given, *self._with_fallback(reserve)]

    def rules(self, source: Source, budget: int | None) -> Rules:
        held_out = [] if source.validation_only else self._held_out
        # Sorted, because validation-only sources finish in any order, and this goes into a key.
        exclusions = [*self._exclusions, *sorted(held_out, key=lambda exclusion: exclusion.identity), *self._earlier]
        bucket = 0 if source.validation_only else first_validation_bucket(self._recipe.holdout.fraction)
        return Rules(budget, bucket, self._recipe.dedupe, [exclusion for exclusion in exclusions if exclusion.identity])

    def _read(self, given: Contribution, located: Located) -> None:
        source, recipe, files = given.source, self._recipe, self._run.store.files
        rules = self.rules(source, given.budget and given.budget - given.tokens)
        error = located.error
        try:
            part = None if error else self._reader(self._run, self._resolved, located, rules).read()
        except SourceError as failure:
            part, error = None, blamed(source, failure)
        if not part:
            if error and not may_fail(source, error):
                raise error
            given.errors.append(str(error))
            self._run.notice(f"{error}; going on without it, as the recipe allows")
            return
        given.parts.append(part)
        hashes = part.holdout.files.get(HASHES)
        if hashes and source.validation_only:
            self._held_out.append(Exclusion.of_file(Reason.VALIDATION_COPY, files, hashes))
        if hashes and recipe.dedupe:
            self._earlier.append(Exclusion.of_file(Reason.DUPLICATE, files, hashes))


def _settle_shortfall(run: Run, group: list[Contribution]) -> None:
    """The first source's `on_short` speaks for its fallbacks too."""
    first, got = group[0], sum(given.tokens for given in group)
    if first.budget is None or got >= first.budget:
        return
    source: Source = first.source
    short = (
        f'source "{source.name}"{" with its fallback" if len(group) > 1 else ""} has {got:,} training tokens, '
        f"{first.budget - got:,} short of its budget of {first.budget:,}"
    )
    if any("not_fresh" in given.dropped for given in group):
        short += ", after what fresh_from leaves out"
    if source.on_short == "keep" or (source.on_error == "skip" and first.errors and not got):
        run.notice(short)
    elif source.on_short == "repeat" and got * (source.max_repeats or 1) >= first.budget:
        first.repeated = True
        run.notice(f"{short}; its documents are repeated, {first.budget / got:.2f} times in all")
    elif source.on_short == "repeat":
        raise SourceError(f"{short}, and max_repeats: {source.max_repeats} is not enough (raise it, or lower tokens)")
    else:
        causes = "".join(f"; {error}" for given in group for error in given.errors)
        raise SourceError(f"{short} (lower tokens, or set on_short to keep or repeat){causes}")
