"""From a recipe's rules, languages, scores and `near_dedupe` to what is measured of each piece, and judged by that."""

from dataclasses import dataclass
from functools import partial

from tokenloom.curation import language_signals, signals
from tokenloom.curation.conditions import parse
from tokenloom.curation.extraction import extractor_version
from tokenloom.curation.overlap import FEWEST_WORDS
from tokenloom.curation.rules import check_signals, for_languages, limits_of, rules_of
from tokenloom.errors import RecipeError, SourceError
from tokenloom.languages import with_varieties
from tokenloom.recipe.model import Recipe, Source
from tokenloom.recipe.source import Benchmark
from tokenloom.sources.locations import check_options, list_files
from tokenloom.sources.reading import Reading
from tokenloom.steps import benchmark, classifier, edit, measure, model, screen
from tokenloom.steps.benchmark import Benchmarked
from tokenloom.storage.artifacts import Artifact
from tokenloom.tasks.runner import Runner


@dataclass(frozen=True)
class Screening:
    """What is measured of a source's documents, and the rule that drops some by those measures."""

    measures: list[measure.Measure]
    rule: screen.Rule | None  # None if there is nothing to screen for


def read_benchmark(run: Runner, recipe: Recipe, wanted: Benchmark) -> tuple[Benchmarked, str]:
    """Read a benchmark for `decontaminate`. Give its artifact, and its commit if it is on the hub."""
    source, folder = wanted.as_source(), recipe.folder or ""
    title = f"benchmark {wanted.name}"
    configs: list[str | None] = [*source.config] or [None]
    try:
        listings = [
            run.call("resolve", f"resolve {title}", partial(list_files, source, config, folder, run.store), title)
            for config in configs
        ]
        files = [file for listing in listings for file in listing.files]
        check_options(source, files)
        job = benchmark.job(files, Reading.of(source, folder), source.skip_docs, wanted.split_on, wanted.ngram)
        read = run.make(job, wanted.name, after=[title])
    except SourceError as error:
        raise type(error)(f'benchmark "{wanted.name}": {error}') from None
    for warning in [*(each for listing in listings for each in listing.warnings()), *read.meta["warnings"]]:
        run.notice(f'benchmark "{wanted.name}": {warning}')
    items, unchecked = read.meta["items"], read.meta["unchecked"]
    short = f'benchmark "{wanted.name}": {unchecked:,} of its {items:,} items have fewer than {FEWEST_WORDS} words'
    if unchecked == items:
        raise SourceError(f"{short}, so nothing can be checked: is text_field right?")
    if unchecked:
        run.notice(f"{short}, and are unchecked")
    return read, listings[0].pin.get("revision", "")


def check_rules(recipe: Recipe, source: Source) -> None:
    """Raise what is wrong with a source's rules and edits, before any source is read."""
    try:
        rules = _rules(source)
        _signal_measures(recipe, source, rules, {})  # which parses the rules and rank_by, and loads `signals`
        if not source.signals:  # whose names show only once it has run
            known = dict.fromkeys([*signals.NAMES, *source.scores], False)
            check_signals(rules, known | language_signals.NAMES, source.rank_by)
        edit.Rule.of(source.edit, source.edit_version, recipe.folder or "")
        if source.extract:
            extractor_version(source.extract)
    except RecipeError as error:
        raise RecipeError(f'source "{source.name}": {error}') from None


def screening_of(
    recipe: Recipe, source: Source, benchmarks: dict[str, Benchmarked], models: dict[str, Artifact]
) -> Screening:
    """Work out what is measured of a source, and how it is judged. `models` are those behind its scores."""
    rules = _rules(source)
    of_signals = _signal_measures(recipe, source, rules, models)
    measures = list(of_signals)
    if benchmarks:
        measures.append(measure.overlaps(list(benchmarks.values())))
    rule = None
    if measures:
        params = screen.Params(
            rules=list(rules.items()),
            limits={name: [] for name in _signals_in_rank(source)} | limits_of(rules),
            signals=[each.name for each in of_signals],
            benchmarks=[f"contaminated:{name}" for name in benchmarks],
            rank_by=source.rank_by,
        )
        rule = screen.Rule(params, list(benchmarks.values()), list(models.values()))
    if recipe.near_dedupe:
        measures.append(measure.SKETCHES)
    return Screening(measures, rule)


def _rules(source: Source) -> dict[str, str]:
    rules = rules_of(source.quality)
    if not source.language:
        return rules
    languages = with_varieties(source.language)
    return for_languages(rules, languages, [each for each in languages if language_signals.stop_words_of(each)])


def _signals_in_rank(source: Source) -> list[str]:
    try:
        return parse(source.rank_by, "number").fields if source.rank_by else []
    except RecipeError as error:
        raise RecipeError(f"rank_by {error}") from None


def _signal_measures(
    recipe: Recipe, source: Source, rules: dict[str, str], models: dict[str, Artifact]
) -> list[measure.Measure]:
    """The measures whose columns a rule may use. A later one's signal takes the place of an earlier one's."""
    used = {*limits_of(rules), *_signals_in_rank(source)}
    measures = []
    if source.quality or source.rank_by:  # all the built-in signals, so that another rule reads nothing again
        measures.append(measure.SIGNALS)
        if source.language not in ([], ["en"]):
            measures.append(measure.stop_words(with_varieties(source.language)))
    if source.language or (used & language_signals.NAMES.keys() and not source.signals):
        measures.append(measure.language())
    for name, pinned in models.items():
        label = source.scores[name].label
        measures.append(model.measure(name, pinned, label) if label else classifier.measure(name, pinned))
    if source.signals:
        measures.append(measure.own_signals(source.signals, source.signals_version, recipe.folder or ""))
    return measures
