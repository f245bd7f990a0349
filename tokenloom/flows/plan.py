"""What a build would do, and why: exact figures for the pieces that are in the store, and estimates for the rest."""

from contextlib import closing, suppress
from typing import TypedDict

from tokenloom.errors import DamagedError, RefError
from tokenloom.flows.building import choose
from tokenloom.flows.graph import assemble
from tokenloom.flows.resolve import Resolved
from tokenloom.recipe.model import Recipe
from tokenloom.redaction import redact_all
from tokenloom.sources.cutting import UNFETCHED, text_per_byte
from tokenloom.sources.pieces import Piece
from tokenloom.steps.select import Selection
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.layout import read_origins, sources_in
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.storage.versions import dataset_of, resolve_ref
from tokenloom.tasks.planning import PlanRunner, UnforeseenError
from tokenloom.tasks.progress import Progress
from tokenloom.tasks.workers import Settings
from tokenloom.wording import counted

_NOT_READING = {"path", "exclude", "tokens", "weight", "on_short", "max_repeats", "on_bad_row", "max_bad_share",
                "on_error", "fallback", "fallback_below", "validation_only", "config", "revision", "data_files",
                "quality", "signals", "signals_version", "take", "rank_by", "language", "scores"}  # fmt: skip


class Forecast(TypedDict):
    name: str
    budget: int | None
    used_as: str
    tokens: int
    cached_pieces: int
    pieces_to_make: int
    pieces_to_measure: int  # for quality, near_dedupe or decontaminate
    tokens_to_make: int
    download_bytes: int
    reasons: list[str]


class Plan(TypedDict):
    name: str
    latest: str | None
    up_to_date: bool
    first_step_to_run: str | None
    changed_keys: list[str]
    sources: list[Forecast]
    warnings: list[str]


def plan(recipe: Recipe, store: StoreUrl) -> Plan:
    with closing(PlanRunner(Settings(store), Progress())) as run:
        resolved, selections = choose(run, recipe)
        dataset = None
        with suppress(UnforeseenError):
            if any(selection.tokens for selection in selections):
                dataset = assemble(run, recipe, resolved, selections)
        changes = _Changes(run.store, recipe, resolved)
    latest = changes.version
    forecasts = [_forecast(run, selection, changes) for selection in selections]
    for forecast, source in zip(forecasts, dataset.meta["sources"] if dataset else [], strict=False):
        forecast["tokens"] = source["tokens"]
    made = dataset and (dataset.meta["fingerprint"], dataset.meta["provenance"])
    same = latest is not None and made == (latest.fingerprint, latest.provenance)
    return Plan(
        name=recipe.name,
        latest=latest.ref if latest else None,
        up_to_date=same or not (dataset or run.first_missing),
        first_step_to_run=run.first_missing,
        changed_keys=changes.keys(),
        sources=forecasts,
        warnings=run.progress.notices,
    )


def _forecast(run: PlanRunner, selection: Selection, changes: "_Changes") -> Forecast:
    pieces = selection.pieces
    missing = [kept for kept in pieces if run.made(kept.tokens)]
    reasons, download_bytes = list(selection.errors), 0.0
    for kept in missing:
        piece = kept.piece
        if not piece.files:  # the last join
            continue
        file, first = piece.files[0], piece.slices[0]
        if file.remote and kept.text and _is_downloaded_anew(run, kept.text):
            share = kept.holdout.meta["tokens"] / max(1, kept.tokens.meta["tokens"])
            download_bytes += share * piece.size / text_per_byte(file)
        if first.kind == UNFETCHED:
            download_bytes += 0 if first.format == "parquet" else first.reach  # a stream is read from its start again
            reasons.append(f"{file.label} has not been downloaded" + " that far" * bool(first.reach))
        else:
            reasons += changes.reasons(selection.source.name, piece)
    unmeasured = sum(any(map(run.made, kept.measured.values())) for kept in pieces)
    if unmeasured:
        reasons.append(f"{counted(unmeasured, 'piece')} to measure")
    most = selection.budget if selection.source.take == "first" else None
    return Forecast(
        name=selection.source.name,
        budget=selection.budget,
        used_as=selection.used_as,
        tokens=selection.tokens,
        cached_pieces=len(pieces) - len(missing),
        pieces_to_make=len(missing),
        pieces_to_measure=unmeasured,
        tokens_to_make=min(sum(kept.holdout.meta["tokens"] for kept in missing), most or 2**63),
        download_bytes=round(download_bytes),
        reasons=list(dict.fromkeys(reasons + selection.doubts)),
    )


def _is_downloaded_anew(run: PlanRunner, text: Artifact) -> bool:
    """Whether making this text means a download. A new join or edit of stored text fetches nothing."""
    return any(map(run.made, text.inputs)) if text.step in ("join", "edit") and text.inputs else run.made(text)


class _Changes:
    """What differs between a recipe, with its files as they are now, and its latest version."""

    def __init__(self, store: Store, recipe: Recipe, resolved: Resolved) -> None:
        self.version, self._origins, self._old = None, {}, {}
        self._new = redact_all(recipe.model_dump(mode="json", exclude_defaults=True))
        try:
            self.version = resolve_ref(store, recipe.name)
            dataset = dataset_of(store, self.version)
            self._origins = {(o["source"], o["file"]): o for o in read_origins(store.files, dataset)}
            self._old = dataset.params["recipe"]
            self._same_tokenizer = dataset.inputs[0] == resolved.pins.tokenizer.id
        except (RefError, DamagedError):
            self.version = None

    def keys(self) -> list[str]:
        """The recipe's keys that differ, named as `--set` names them."""
        if not self.version:
            return []
        old, new = _flat(self._old), _flat(self._new)
        return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))

    def reasons(self, source: str, piece: Piece) -> list[str]:
        if not self.version:
            return ["there is no earlier version"]
        if not self._same_tokenizer:
            return ["the tokenizer changed"]
        old, new = (sources_in(recipe).get(source, {}) for recipe in (self._old, self._new))
        if options := sorted(key for key in (old.keys() | new.keys()) - _NOT_READING if old.get(key) != new.get(key)):
            return [f"{', '.join(options)} changed" if old else "the source is new"]
        if new.get("sample", 1) < 1 and self._old.get("sample_seed") != self._new.get("sample_seed"):
            return ["sample_seed changed"]
        if self._old.get("holdout", {}).get("by") != self._new.get("holdout", {}).get("by"):
            return ["holdout.by changed"]
        reasons = []
        for cut in piece.wanted:
            file = piece.files[cut.file]
            origin = self._origins.get((source, cut.label_in(file)))
            if origin and cut.digest in [known["digest"] for known in origin["slices"]]:
                continue
            further = origin and origin["size"] == file.size and cut.first_row > origin["slices"][-1]["first_row"]
            if further:
                reasons.append(f"{file.label} is read further")
            elif origin:
                reasons.append(f"{file.label} changed")
            else:
                reasons.append(f"{file.label} is new")
        return reasons or ["its tokens are not in the store, or came from another transform or tokenizer library"]


def _flat(recipe: Record) -> Record:
    flat = {key: value for key, value in recipe.items() if key != "folder"}
    for kind in ("sources", "reserves"):
        sources = recipe.get(kind, [])
        flat[kind] = [source["name"] for source in sources]
        flat |= {f"{kind}.{s['name']}.{key}": value for s in sources for key, value in s.items() if key != "name"}
    return flat
