"""Which sources are read, and for how much: budgets, configs in turn, fallbacks, and the top-up."""

from collections import Counter
from functools import partial

from tokenloom.errors import RecipeError, SourceError
from tokenloom.flows.graph import cap_validation, read_source, take_some
from tokenloom.flows.losses import heavy_losses
from tokenloom.flows.models import models_of
from tokenloom.flows.pieces import chain_of
from tokenloom.flows.resolve import Located, Resolved, blamed, locate, may_fail
from tokenloom.flows.searching import Search
from tokenloom.flows.waves import expected_tokens
from tokenloom.recipe.model import Recipe
from tokenloom.sources.documents import lacks_field
from tokenloom.sources.reading import Reading
from tokenloom.steps.select import Selection
from tokenloom.tasks.runner import Runner
from tokenloom.tokenizing.encoder import Spec

_SOURCES_AT_ONCE = 4
_UNKNOWN_SHARE = 0.001  # of a source's tokens, past which the build warns


def fill_budgets(run: Runner, recipe: Recipe, resolved: Resolved) -> list[Selection]:
    """Read each source as far as its budget, and give the selections, with a fallback after the source that it backs.

    Only an increment may give no token at all.
    """
    reader, budgets = _SourceReader(run, recipe, resolved), recipe.budgets()
    for source in recipe.sources:
        run.progress.reading(source.name, 0, expected_tokens(resolved.sources[source.name], budgets[source.name]))
    by_name: dict[str, list[Selection]] = {}
    for held_out in (True, False):  # validation-only sources first: their documents are dropped from the others
        sources = [source for source in recipe.sources if source.validation_only == held_out]
        works = [partial(reader.fill, Selection(source, budgets[source.name])) for source in sources]
        at_once = 1 if held_out or reader.search.in_turn else min(run.workers.count, _SOURCES_AT_ONCE)
        by_name |= zip([source.name for source in sources], run.together(works, at_once), strict=True)
    groups = [by_name[source.name] for source in recipe.sources]
    total = sum(each.tokens for group in groups for each in group)
    if (top_up := recipe.top_up) and total < (below := top_up.below or top_up.to):
        reason = f"the sources gave {total:,} tokens, fewer than {below:,}"
        groups.append(reader.fill(Selection(recipe.reserve(top_up.source), top_up.to - total, "top_up", reason)))
    selections = [each for group in groups for each in group]
    if recipe.holdout.by and run.exact:
        _check_holdout_field(run, recipe.holdout.by, selections)
    empty = not any(each.tokens for each in selections)
    errors = [error for each in selections for error in each.errors]
    if reader.increment:
        if empty and not errors and any("not_fresh" in each.dropped for each in selections):
            return selections
        for group in groups:
            if not any(each.tokens for each in group):
                _settle_shortfall(run, group)
    if empty and run.exact:
        causes = "; ".join(errors) or _why_empty(selections)
        raise SourceError(f"there are no training documents, so nothing to publish: {causes}")
    for each in selections:  # a source with a budget has been reported as short
        if not (each.tokens or each.budget or each.errors or each.source.validation_only):
            run.notice(f'source "{each.source.name}" gives no training tokens: {_why_empty([each])}')
    return selections


def _why_empty(selections: list[Selection]) -> str:
    dropped = sum((Counter(each.dropped) for each in selections), Counter[str]())
    counts = "".join(f"; {count:,} {reason}" for reason, count in dropped.items())
    hint = " (fresh_from needs new data, or an earlier budget that left some)" * ("not_fresh" in dropped)
    return f"every row was held out or dropped{counts}{hint}"


class _SourceReader:
    """Fills one source's selection: its configs in turn, and then its fallback."""

    def __init__(self, run: Runner, recipe: Recipe, resolved: Resolved) -> None:
        self._run, self._recipe, self._resolved = run, recipe, resolved
        self.increment = resolved.fresh.follows is not None
        self.search = Search(run, recipe, resolved.fresh, identified=resolved.identified)

    def fill(self, first: Selection) -> list[Selection]:
        """Read a source, and then its fallback if it gave too little."""
        group = self._with_fallback(first)
        if not self.increment or any(each.tokens for each in group):  # else it may be that nothing is new
            _settle_shortfall(self._run, group)
        return group

    def _with_fallback(self, selection: Selection) -> list[Selection]:
        source, budget = selection.source, selection.budget
        if selection.reason:
            self._run.notice(f'using "{source.name}" as the {selection.used_as.replace("_", "-")}: {selection.reason}')
        search = self.search.branch()  # in which its configs and waves see each other
        for located in self._resolved.sources.get(source.name) or locate(self._run, self._recipe, source):
            if budget is None or selection.tokens < budget or source.take != "first":
                search = self._read(selection, located, search)
        if self._run.exact:  # a plan's estimates have no documents to choose among
            if source.take != "first" and budget and sum(extent.tokens for extent in selection.extents) > budget:
                take_some(self._run, selection, budget, self._recipe.sample_seed if source.take == "random" else None)
            if most := self._recipe.holdout.max_tokens:
                cap_validation(self._run, selection, most)
        self.search.settle(source, selection.pieces)
        _warn_of_unknown_tokens(self._run, self._resolved, selection)
        for warning in heavy_losses(selection):
            self._run.notice(warning)
        got = selection.tokens
        if not budget or not source.fallback:
            return [selection]
        below = min(source.fallback_below or budget, budget)
        if got >= below:
            return [selection]
        selection.doubts.append(f'it may be short of its budget: falls back on "{source.fallback}"')
        reason = "; ".join(selection.errors) or f'"{source.name}" gave {got:,} tokens, fewer than {below:,}'
        reserve = Selection(self._recipe.reserve(source.fallback), budget - got, "fallback", reason)
        return [selection, *self._with_fallback(reserve)]

    def _read(self, selection: Selection, located: Located, before: Search) -> Search:
        """Add a config's extent, and give the search that has it. One that fails leaves nothing behind."""
        source, search = selection.source, before.branch()
        error = located.error
        budget = None  # `take: random` and `best` choose among all of a source's documents
        if selection.budget and source.take == "first":
            budget = selection.budget - selection.tokens
        if not error:
            try:
                selection.models = selection.models or models_of(self._run, self._recipe, self._resolved, located)
                chain = chain_of(self._recipe, self._resolved, located, selection.models)
                extent = read_source(self._run, chain, budget, search)
            except SourceError as failure:
                error = blamed(source, failure)
        if error:
            if not may_fail(source, error):
                raise error
            selection.errors.append(str(error))
            self._run.notice(f"{error}; going on without it, as the recipe allows")
            return before
        selection.extents.append(extent)
        return search


def _check_holdout_field(run: Runner, by: str, selections: list[Selection]) -> None:
    """Warn of each source that lacks the field of `holdout.by`, as books lack a site. If all do, it is misspelt."""
    read = [each for each in selections if each.pieces]
    seen = [[by in kept.tokens.meta.get("seen", []) for kept in each.pieces if kept.piece.files] for each in read]
    lacking = [each for each, found in zip(read, seen, strict=True) if not any(found)]
    if lacking and len(lacking) == len(read):
        source, files = lacking[0].source, lacking[0].pieces[0].piece.files
        raise RecipeError(lacks_field(Reading.of_keys(dict(source)), by, files, "holdout.by"))
    for each, found in zip(read, seen, strict=True):
        if not all(found):
            part = "part of " * any(found) + f'source "{each.source.name}"'
            result = "there the texts decide their sides"
            if each.source.validation_only:
                result = "only copies of its texts are kept from training"
            elif each.source.reads_a_version:
                result = "its documents only keep the sides that they had"
            run.notice(f'{part} has no field "{by}" for holdout.by, so {result}')


def _warn_of_unknown_tokens(run: Runner, resolved: Resolved, selection: Selection) -> None:
    if not (unknown := resolved.unknown):
        return
    spec = Spec.of(resolved.pins.tokenizer.meta)
    framing = (spec.begin + spec.end).count(unknown.id)
    results = [kept.holdout.meta for kept in selection.pieces]
    count = sum(result["unknown"] - framing * result["documents"] for result in results)
    total = sum(result["tokens"] for result in results)
    if count > _UNKNOWN_SHARE * total:
        run.notice(
            f'source "{selection.source.name}": {count / total:.2%} of the tokens read ({count:,} of {total:,}) '
            f"are the unknown token {unknown.token}, and their text is lost: "
            "choose a tokenizer that can spell it, such as gpt2"
        )


def _settle_shortfall(run: Runner, group: list[Selection]) -> None:
    """Warn, repeat or fail, as `on_short` says, if a source and its fallbacks are short of its budget."""
    first, got = group[0], sum(each.tokens for each in group)
    if first.budget is None or got >= first.budget:
        return
    source = first.source
    short = (
        f'source "{source.name}"{" with its fallback" if len(group) > 1 else ""} has {got:,} training tokens, '
        f"{first.budget - got:,} short of its budget of {first.budget:,}"
    )
    if any("not_fresh" in each.dropped for each in group):
        short += ", after what fresh_from leaves out"
    first.repeated = source.on_short == "repeat" and got * (source.max_repeats or 1) >= first.budget
    first.doubts.append(f"it may be short of its budget: on_short is {source.on_short}")
    if not run.exact:  # an estimate is no ground for a warning or an error
        return
    if source.on_short == "keep" or (source.on_error == "skip" and first.errors and not got):
        run.notice(short)
    elif first.repeated:
        run.notice(f"{short}; its documents are repeated, {first.budget / got:.2f} times in all")
    elif source.on_short == "repeat":
        raise SourceError(f"{short}, and max_repeats: {source.max_repeats} is not enough (raise it, or lower tokens)")
    else:
        causes = "".join(f"; {error}" for each in group for error in each.errors)
        raise SourceError(f"{short} (lower tokens, or set on_short to keep or repeat){causes}")
