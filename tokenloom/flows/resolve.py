"""The first step: pins all that can move, so that a mistake in the last source shows before the first is read."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from tokenloom.curation.bars import Bars
from tokenloom.errors import BadRowError, RecipeError, SourceError, TokenizerError
from tokenloom.flows.screening import check_rules, read_benchmark
from tokenloom.recipe.model import Holdout, Recipe, Source
from tokenloom.sources.locations import Listing, check_options, list_files, may_be_pages
from tokenloom.sources.reading import Reading
from tokenloom.steps import code, template, tokenizer
from tokenloom.steps.fingerprint import Pins
from tokenloom.steps.fresh import Freshness, resolve_fresh
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.barred import read_bars
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import TEMPLATE
from tokenloom.tasks.runner import Runner
from tokenloom.tokenizing import resolve as tokenizers
from tokenloom.tokenizing.engines import slow_engine_notice
from tokenloom.tokenizing.special import Unknown, chat_notice, unknown_token, with_end


@dataclass
class Located:
    """A source, or one of its configs: its files, or the error that the recipe allows for."""

    source: Source
    config: str | None
    reading: Reading
    listing: Listing = field(default_factory=lambda: Listing([]))
    error: SourceError | None = None
    parent: Contents | None = None  # the version that it reads

    @property
    def title(self) -> str:
        return self.source.name + (f":{self.config}" if len(self.source.config) > 1 else "")

    @property
    def is_identified(self) -> bool:
        """Whether its documents' sides go by their texts before extraction and edits, or by a parent."""
        return _is_identified(self.source, (file.name for file in self.listing.files))

    @property
    def key(self) -> str:
        """The key of the task that listed its files, by which later tasks say that they follow it."""
        return f"resolve/{self.title}"


@dataclass
class Resolved:
    """What a recipe's names stand for in this build: files, earlier versions, bars, the tokenizer and benchmarks."""

    sources: dict[str, list[Located]]
    fresh: Freshness
    bars: Bars
    pins: Pins
    unknown: Unknown | None
    identified: bool  # some source is extracted or edited, so equal texts may turn up on two sides
    code: list[Artifact]  # the source of the recipe's own functions, if it has any


def _is_identified(source: Source, names: Iterable[str]) -> bool:
    return bool(source.edit) or source.reads_a_version or may_be_pages(source, names)


def resolve(run: Runner, recipe: Recipe) -> Resolved:
    located = run.together([partial(locate, run, recipe, source) for source in recipe.sources], at_once=4)
    sources = {source.name: configs for source, configs in zip(recipe.sources, located, strict=True)}
    read = {each.name: read_benchmark(run, recipe, each) for each in recipe.decontaminate}
    benchmarks = {name: benchmark for name, (benchmark, _) in read.items()}
    for each in [*recipe.sources, *recipe.reserves]:
        check_rules(recipe, each)
    identified = any(each.is_identified for configs in located for each in configs)
    identified |= any(_is_identified(each, each.path) for each in recipe.reserves)
    fresh = resolve_fresh(run.store, recipe, run.make, identified=identified)
    for ref in fresh.unmatched:  # allowed, but a misspelt name or the wrong store looks the same
        run.notice(f"fresh_from: {ref} matches no version in its store, so it leaves nothing out")
    if fresh.unsketched:
        run.notice(
            f"fresh_from: near-copies of {', '.join(fresh.unsketched)} are not found, only exact copies. "
            "Such a version has no sketches, because it was built without near_dedupe or by an earlier release: "
            "build its recipe with near_dedupe under another name, and add that name to fresh_from"
        )
    options = recipe.tokenizer.model_dump()
    definition = with_end(options, tokenizers.resolve(recipe.tokenizer.name, recipe.folder or ""))
    chats = [bool(each.messages_field or each.prompt_field) for each in recipe.reserves]
    chats += [each.reading.is_chat or _has_conversations(each.parent) for configs in located for each in configs]
    notices = [
        slow_engine_notice(definition.engine, definition.read),
        None if all(chats) else chat_notice(options, definition),
    ]
    for notice in filter(None, notices):
        run.notice(notice)
    pinned = run.make(tokenizer.job(recipe.tokenizer, definition))
    pins = Pins(
        pinned,
        definition.revision,
        fresh.refs,
        benchmarks,
        _pin_template(run, recipe, definition),
        {name: revision for name, (_, revision) in read.items()},
    )
    own_code = [run.make(job) for job in code.jobs(recipe)]
    return Resolved(sources, fresh, Bars(read_bars(run.store)), pins, unknown_token(definition), identified, own_code)


def _has_conversations(parent: Contents | None) -> bool:
    return bool(parent and TEMPLATE in parent.artifact.files)


def _pin_template(run: Runner, recipe: Recipe, definition: tokenizers.Definition) -> template.PinnedTemplate | None:
    """Store the chat template, if a source may give conversations. A transform may, and so may a version."""
    sources = [*recipe.sources, *recipe.reserves]
    has_chats = any(each.messages_field or each.prompt_field or each.reads_a_version for each in sources)
    if not has_chats and not any(each.transform for each in sources):
        return None
    from tokenloom.tokenizing.templates import NO_TEMPLATE, find_templates, with_options

    found = find_templates(definition, recipe.tokenizer.chat_template, recipe.tokenizer.chat_date, recipe.folder or "")
    if not found["sources"] and any(each.messages_field or each.as_chat for each in sources):
        raise TokenizerError(NO_TEMPLATE)
    if not found["sources"] and not has_chats:
        return None
    return run.make(template.job(with_options(found, recipe.tokenizer.chat_options)))


def locate(run: Runner, recipe: Recipe, source: Source) -> list[Located]:
    """List the files of each of a source's configs."""
    folder = recipe.folder or ""
    reading = replace(Reading.of(source, folder), holdout_by=recipe.holdout.by)
    configs = [Located(source, config, reading) for config in source.config] or [Located(source, None, reading)]

    def find(located: Located) -> Listing:
        try:
            if source.reads_a_version:
                return _locate_parent(run, recipe, located)
            return list_files(source, located.config, folder, run.store)
        except SourceError as error:
            raise blamed(source, error) from None

    for located in configs:
        try:
            located.listing = run.call("resolve", f"resolve {located.title}", partial(find, located), located.key)
        except SourceError as error:
            if not may_fail(source, error):
                raise
            located.error = error
        for warning in located.listing.warnings():
            run.notice(f'source "{source.name}": {warning}')
    if not any(located.error for located in configs):
        check_options(source, [file for located in configs for file in located.listing.files])
    return configs


def _locate_parent(run: Runner, recipe: Recipe, located: Located) -> Listing:
    """Open the version that a source reads, and list its splits.

    A source that names no `keep_fields` keeps those of the version.
    """
    from tokenloom.tracing import handing_on  # other builds do without

    located.parent = handing_on.open_parent(run.store, located.source, recipe.name)
    _refuse_other_groups(recipe, located.source, located.parent)
    if not located.reading.keep_fields:
        located.reading = replace(located.reading, keep_fields=tuple(handing_on.kept_fields(located.parent)))
    return handing_on.list_splits(located.parent, located.source)


def _refuse_other_groups(recipe: Recipe, source: Source, parent: Contents) -> None:
    """`holdout.by` cannot be kept if a parent gave its documents their sides by another rule."""
    if not recipe.holdout.by or source.validation_only:
        return
    theirs = Holdout.model_validate(parent.artifact.params["recipe"].get("holdout", {}))
    if theirs.model_dump(exclude={"max_tokens"}) != recipe.holdout.model_dump(exclude={"max_tokens"}):
        raise RecipeError(
            f'source "{source.name}": its documents keep the sides that {parent.ref} gave them by another holdout, so '
            f'one value of "{recipe.holdout.by}" could be on two sides: give both one holdout, or remove holdout.by'
        )


def may_fail(source: Source, error: SourceError) -> bool:
    """Whether the recipe lets the build go on without this source, after this error."""
    if source.validation_only:  # without it, its copies would be trained on
        return False
    return source.on_error == "skip" or (source.fallback is not None and not isinstance(error, BadRowError))


def blamed(source: Source, error: SourceError) -> SourceError:
    """The same error, with the source's name before it."""
    return type(error)(f'source "{source.name}": {error}')
