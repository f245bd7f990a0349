"""The first step: pins all that can move, so that a mistake in the last source shows before the first is read."""

from dataclasses import dataclass, field
from functools import partial

from tokenloom.errors import BadRowError, SourceError
from tokenloom.recipe.model import Recipe, Source
from tokenloom.sources.locations import Listing, list_files
from tokenloom.sources.options import check_options
from tokenloom.sources.reading import Reading
from tokenloom.steps import tokenizer
from tokenloom.steps.fresh import Freshness, resolve_fresh
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.store import Record
from tokenloom.tasks.run import Run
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

    @property
    def title(self) -> str:
        return self.source.name + (f":{self.config}" if len(self.source.config) > 1 else "")


@dataclass
class Resolved:
    tokenizer: Artifact
    sources: dict[str, list[Located]]
    fresh: Freshness
    barred: list[int]
    pins: Record
    unknown: Unknown | None


def resolve(run: Run, recipe: Recipe) -> Resolved:
    located = run.together([partial(locate, run, recipe, source) for source in recipe.sources], at_once=4)
    sources = {source.name: parts for source, parts in zip(recipe.sources, located, strict=True)}
    fresh = resolve_fresh(run.store, recipe)
    for ref in fresh.unmatched:  # allowed, but a misspelt name or the wrong store looks the same
        run.notice(f"fresh_from: {ref} matches no version in this store, so it leaves nothing out")
    options = recipe.tokenizer.model_dump()
    definition = with_end(options, tokenizers.resolve(recipe.tokenizer.name, recipe.folder or ""))
    for notice in filter(
        None, [slow_engine_notice(definition.engine, definition.read), chat_notice(options, definition)]
    ):
        run.notice(notice)
    pinned = run.make(tokenizer.job(recipe.tokenizer, definition))
    pins = {"tokenizer_revision": definition.revision, "fresh_from": fresh.refs}
    return Resolved(pinned, sources, fresh, barred_hashes(run.store), pins, unknown_token(definition))


def locate(run: Run, recipe: Recipe, source: Source) -> list[Located]:
    folder = recipe.folder or ""
    reading = Reading.of(source, folder)
    parts = [Located(source, config, reading) for config in source.config] or [Located(source, None, reading)]

    def find(part: Located) -> tuple[Listing, bool]:
        try:
            return list_files(source, part.config, folder, run.store), False
        except SourceError as error:
            raise blamed(source, error) from None

    for part in parts:
        try:
            part.listing = run.task("resolve", f"resolve {part.title}", partial(find, part), f"resolve/{part.title}")
        except SourceError as error:
            if not may_fail(source, error):
                raise
            part.error = error
        for warning in part.listing.warnings():
            run.notice(f'source "{source.name}": {warning}')
    if not any(part.error for part in parts):
        check_options(source, [file for part in parts for file in part.listing.files])
    return parts


def may_fail(source: Source, error: SourceError) -> bool:
    if source.validation_only:  # without it, its copies would be trained on
        return False
    return source.on_error == "skip" or (source.fallback is not None and not isinstance(error, BadRowError))


def blamed(source: Source, error: SourceError) -> SourceError:
    return type(error)(f'source "{source.name}": {error}')
