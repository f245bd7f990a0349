"""What a build would do, and why: exact figures for the pieces that are in the store, and estimates for the rest."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass, field

from tokenloom.errors import SourceError
from tokenloom.flows.chain import assemble
from tokenloom.flows.changes import Changes
from tokenloom.flows.dry_run import DryReader, DryRun, UnmadeError
from tokenloom.flows.mixture import Mixture
from tokenloom.flows.reader import TOKENS_PER_BYTE, PartReader
from tokenloom.flows.resolved import blamed, locate, may_fail, resolve
from tokenloom.recipe.model import Recipe, Source
from tokenloom.sources.compression import is_compressed
from tokenloom.sources.formats import format_by_name
from tokenloom.sources.inputs import InputFile
from tokenloom.storage.layout import INDEX
from tokenloom.storage.store import Record, StoreUrl
from tokenloom.storage.tables import read_columns

_PACKING = 2.5  # about how much larger text is than its compressed file


@dataclass
class _Forecast:
    name: str
    budget: int | None
    used_as: str
    tokens: int = 0
    cached_pieces: int = 0
    pieces_to_make: int = 0
    tokens_to_make: int = 0
    download_bytes: int = 0
    reasons: list[str] = field(default_factory=list)

    @property
    def missing(self) -> float:
        return self.budget - self.tokens if self.budget else float("inf")

    def add_unmade(self, tokens: float, download_bytes: float, reasons: list[str]) -> None:
        wanted = round(min(tokens, self.missing))
        self.tokens += wanted
        self.tokens_to_make += wanted
        self.download_bytes += round(download_bytes * wanted / tokens if tokens else download_bytes)
        self.pieces_to_make += 1
        self.reasons += reasons


class _Survey(PartReader):
    def add_to(self, forecast: _Forecast, changes: Changes, per_byte: float) -> None:
        with ExitStack() as cutters:
            for unit in self.units(cutters, fetch=False):
                self._add_unfetched(forecast, per_byte)
                if forecast.missing <= 0:
                    return
                try:
                    tokens = self.through_steps(unit)[1]
                except UnmadeError as step:
                    piece = unit.piece
                    remote = piece.files and str(step) == "download"
                    packed = piece.size / _text_per_byte(piece.files[0]) if remote else 0
                    reasons = changes.reasons(forecast.name, piece) if piece.files else []
                    forecast.add_unmade(piece.size * per_byte, packed, reasons)
                else:
                    earlier = self._sieve.tokens
                    self._sieve.sift(read_columns(self._run.store.files, tokens.files[INDEX]))
                    forecast.tokens += int(min(self._sieve.tokens - earlier, forecast.missing))
                    forecast.cached_pieces += 1
                if forecast.missing <= 0:
                    return
        self._add_unfetched(forecast, per_byte)

    def _add_unfetched(self, forecast: _Forecast, per_byte: float) -> None:
        for file, size, known in self.unfetched:
            if forecast.missing > 0:
                reason = f"{file.label} has not been downloaded" + (" that far" if known else "")
                passed = min(size, round(known / _text_per_byte(file)))
                if format_by_name(file.name) != "parquet":  # a stream is read from its start again
                    forecast.download_bytes += passed
                forecast.add_unmade((size - passed) * _text_per_byte(file) * per_byte, size - passed, [reason])
        self.unfetched.clear()


def _text_per_byte(file: InputFile) -> float:
    return _PACKING if is_compressed(file.name) or format_by_name(file.name) in ("parquet", "zip") else 1


class _Planner:
    def __init__(self, recipe: Recipe, store: StoreUrl) -> None:
        self.recipe, self.run = recipe, DryRun(store)
        self.resolved = resolve(self.run, recipe)
        self.changes = Changes(self.run.store, recipe, self.resolved)
        self._mixture = Mixture(self.run, recipe, self.resolved, DryReader)

    def forecasts(self) -> list[_Forecast]:
        """Each source's, and those of the reserves that these figures would call on."""
        recipe, found = self.recipe, []
        for source, budget in zip(recipe.sources, recipe.budgets().values(), strict=True):
            found.append(first := self._forecast(source, budget, "source"))
            if not budget or first.tokens >= budget:
                continue
            if source.fallback and first.tokens < (source.fallback_below or budget):
                first.reasons.append(f'it may be short of its budget: falls back on "{source.fallback}"')
                found.append(self._forecast(recipe.reserve(source.fallback), budget - first.tokens, "fallback"))
            else:
                first.reasons.append(f"it may be short of its budget: on_short is {source.on_short}")
                first.tokens = min(budget, first.tokens * (source.max_repeats or 1))
        total = sum(forecast.tokens for forecast in found)
        if (top_up := recipe.top_up) and total < (top_up.below or top_up.to):
            found.append(self._forecast(recipe.reserve(top_up.source), top_up.to - total, "top_up"))
        return found

    def _forecast(self, source: Source, budget: int | None, used_as: str) -> _Forecast:
        forecast = _Forecast(source.name, budget, used_as)
        per_byte = 1 if self.recipe.tokenizer.name == "bytes" else TOKENS_PER_BYTE
        for located in self.resolved.sources.get(source.name) or locate(self.run, self.recipe, source):
            if located.error:
                forecast.reasons.append(str(located.error))
            elif forecast.missing > 0:
                survey = _Survey(self.run, self.resolved, located, self._mixture.rules(source, budget))
                try:
                    survey.add_to(forecast, self.changes, per_byte)
                except SourceError as error:
                    if not may_fail(source, error):
                        raise blamed(source, error) from None
                    forecast.reasons.append(str(blamed(source, error)))
        forecast.reasons = list(dict.fromkeys(forecast.reasons))
        forecast.tokens *= not source.validation_only
        return forecast


def plan(recipe: Recipe, store: StoreUrl) -> Record:
    planner = _Planner(recipe, store)
    forecasts, latest = planner.forecasts(), planner.changes.version
    try:
        dataset, first_step = assemble(planner.run, recipe, planner.resolved, DryReader), None
    except UnmadeError as step:
        dataset, first_step = None, str(step)
    if dataset:
        exact = {source["name"]: source["tokens"] for source in dataset.meta["sources"]}
        for forecast in forecasts:
            forecast.tokens = exact.get(forecast.name, 0)
    made = dataset and (dataset.meta["fingerprint"], dataset.meta["provenance"])
    same = latest is not None and made == (latest.fingerprint, latest.provenance)
    return {
        "name": recipe.name,
        "latest": latest and latest.ref,
        "up_to_date": same or not (dataset or first_step),
        "first_step_to_run": first_step,
        "changed_keys": planner.changes.keys(),
        "sources": [asdict(forecast) for forecast in forecasts],
        "warnings": planner.run.progress.notices,
    }
