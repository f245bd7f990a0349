"""From a recipe's `quality`, `signals`, `decontaminate` and `near_dedupe` to what each source's pieces go through."""

from dataclasses import dataclass
from functools import partial

from tokenloom.curation import signals
from tokenloom.curation.overlap import FEWEST_WORDS
from tokenloom.curation.rules import check_signals, limits_of, rules_of
from tokenloom.errors import RecipeError, SourceError
from tokenloom.recipe.model import Recipe, Source
from tokenloom.recipe.source import Benchmark
from tokenloom.sources.locations import check_options, list_files
from tokenloom.sources.reading import Reading
from tokenloom.steps import benchmark, measure, screen
from tokenloom.steps.benchmark import Benchmarked
from tokenloom.tasks.runner import Runner


@dataclass(frozen=True)
class Screening:
    """What is measured of a source's documents, and the rule that drops some by those measures."""

    measures: list[measure.Measure]
    rule: screen.Rule | None  # without `quality`, `signals` or `decontaminate` there is nothing to screen for


def read_benchmark(run: Runner, recipe: Recipe, wanted: Benchmark) -> tuple[Benchmarked, str]:
    """Read a benchmark for `decontaminate`. Give its artifact, and its commit if it is on the hub."""
    source, folder, title = wanted.as_source(), recipe.folder or "", f"benchmark {wanted.name}"
    configs: list[str | None] = [*source.config] or [None]
    try:
        listings = [
            run.call("resolve", f"resolve {title}", partial(list_files, source, config, folder, run.store), title)
            for config in configs
        ]
        check_options(source, files := [file for listing in listings for file in listing.files])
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


def screening_of(recipe: Recipe, source: Source, benchmarks: dict[str, Benchmarked]) -> Screening:
    rules = rules_of(source.quality)
    try:
        limits = limits_of(rules)
        of_signals = _signal_measures(recipe, source, rules)
    except RecipeError as error:
        raise RecipeError(f'source "{source.name}": {error}') from None
    measures = list(of_signals)
    if benchmarks:
        measures.append(measure.overlaps(list(benchmarks.values())))
    rule = None
    if measures:
        params = screen.Params(
            rules=list(rules.items()),
            limits=limits,
            signals=[each.name for each in of_signals],
            benchmarks=[f"contaminated:{name}" for name in benchmarks],
        )
        rule = screen.Rule(params, list(benchmarks.values()))
    if recipe.near_dedupe:
        measures.append(measure.SKETCHES)
    return Screening(measures, rule)


def _signal_measures(recipe: Recipe, source: Source, rules: dict[str, str]) -> list[measure.Measure]:
    """The measures whose columns a rule may use."""
    measures = [measure.SIGNALS] if rules else []  # all the built-in signals, so that another rule reads nothing again
    if source.signals:  # whose names show only once it has run
        measures.append(measure.own_signals(source.signals, source.signals_version, recipe.folder or ""))
    else:
        check_signals(rules, dict.fromkeys(signals.NAMES, False))
    return measures
