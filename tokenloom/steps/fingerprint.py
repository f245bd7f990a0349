"""The dataset: a manifest that names the shards, their fingerprint, and beside it where they came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import orjson

from tokenloom.hashing import json_digest
from tokenloom.redaction import redact_all
from tokenloom.steps import edit, take
from tokenloom.steps.benchmark import Benchmarked
from tokenloom.steps.fields import Kept
from tokenloom.steps.mask import EDGES, Masked
from tokenloom.steps.mix import Mixed
from tokenloom.steps.pack import SHARD, Packed
from tokenloom.steps.select import Selected, Selection
from tokenloom.steps.sketches import Sketched
from tokenloom.steps.step import Job, Step
from tokenloom.steps.template import PinnedTemplate
from tokenloom.steps.tokenizer import Pinned
from tokenloom.storage import layout
from tokenloom.storage.artifacts import Artifact, Draft, File
from tokenloom.storage.fields import file_name
from tokenloom.storage.layout import (
    BadRowReport,
    BenchmarkSummary,
    DatasetParams,
    DatasetResult,
    ExtentSummary,
    FieldsRecord,
    Origin,
    ShardCounts,
    SourceSummary,
    SplitName,
    SplitRecord,
    TokenizerRecord,
    TokenizerSpec,
)
from tokenloom.storage.tables import digests_of_indexes
from tokenloom.tokenizing.encoder import Spec
from tokenloom.tokenizing.engines import library_line

if TYPE_CHECKING:  # workers start sooner without pydantic
    from tokenloom.recipe.model import Recipe


@dataclass(frozen=True)
class Pins:
    """What resolve found beside the sources."""

    tokenizer: Pinned
    tokenizer_revision: str | None
    fresh_from: list[str]
    benchmarks: dict[str, Benchmarked]
    template: PinnedTemplate | None
    benchmark_revisions: dict[str, str]  # of those on the hub


@dataclass(frozen=True)
class _Given:
    tokenizer: TokenizerSpec
    files: dict[str, File]
    shards: dict[SplitName, list[ShardCounts]]
    origins: list[Origin]
    bad_rows: list[BadRowReport]
    provenance: list[str]  # beyond the sources' counts and the origins
    fields: FieldsRecord
    trained: dict[SplitName, list[int]]  # each source's tokens, if there are masks


def job(
    recipe: "Recipe",
    pins: Pins,
    sources: Sequence[tuple[Selection, Selected]],
    mixed: Sequence[Mixed],
    packed: Sequence[Packed],
    masked: Sequence[Masked],
    kept: Sequence[Kept],
    sketched: Sequence[Sketched],
    beside: Sequence[Artifact] = (),
) -> Job[DatasetParams, DatasetResult]:
    """The job that makes the dataset.

    `beside` are artifacts that change no token, and that lineage should show and gc keep: provenance.
    """
    tokenizer = pins.tokenizer
    extents = [extent for selection, _ in sources for extent in selection.extents]
    has_test = recipe.holdout.test_fraction or any(selected.meta["test"]["documents"] for _, selected in sources)
    splits = layout.SPLITS if has_test else layout.SPLITS[:2]
    origins = [origin for extent in extents for origin in extent.origins]
    params = DatasetParams(
        tokenizer_revision=pins.tokenizer_revision,
        fresh_from=pins.fresh_from,
        recipe=redact_all(recipe.model_dump(mode="json", exclude_defaults=True)),
        library=library_line(tokenizer.meta["engine"]),
        origins=json_digest(origins),
        sources=[_summary(*source, splits) for source in sources],
    )
    if any("identified" in piece.tokens.params for extent in extents for piece in extent.pieces):
        params["identified"] = True
    if pins.benchmarks:
        params["benchmarks"] = [
            BenchmarkSummary(
                name=name,
                ngram=each.params["ngram"],
                items=each.meta["items"],
                unchecked=each.meta["unchecked"],
                files=each.meta["files"],
                artifact=each.id,
            )
            for name, each in pins.benchmarks.items()
        ]
        for summary in params["benchmarks"]:
            if revision := pins.benchmark_revisions.get(summary["name"]):
                summary["revision"] = revision
    kept = [each for each in kept if each.meta["first_place"] >= 0]
    names = dict.fromkeys(name for selection, _ in sources for name in selection.source.keep_fields)
    names |= dict.fromkeys(name for extent in extents for name in extent.fields)
    fields = FieldsRecord(names=list(names), firsts=[each.meta["first_place"] for each in kept])
    files = tokenizer.files | {name: file for each in mixed for name, file in each.files.items()}
    files |= {f"{shard.params['shard']}.bin": shard.files[SHARD] for shard in packed}
    files |= {file_name(number): each.files[layout.FIELDS] for number, each in enumerate(kept)}
    files |= {f"{shard.params['shard']}.mask": shard.files[EDGES] for shard in masked}
    tables = [each.files[layout.SKETCHES] for each in sketched if each.files]
    files |= {layout.sketches_name(number): file for number, file in enumerate(tables)}
    pinned = [pins.template] if masked and pins.template else []
    files |= {name: file for each in pinned for name, file in each.files.items()}
    trained = {
        split: [
            sum(m.meta["trained"][n] for m in masked if m.params["shard"].startswith(split))
            for n in range(len(sources))
        ]
        for split in (splits if masked else ())
    }
    shards = {
        split: [shard for each in mixed if each.params["split"] == split for shard in each.meta["shards"]]
        for split in splits
    }
    bad_rows = [row for extent in extents for row in extent.bad_rows]
    provenance = [*names, *(each.files[layout.FIELDS].sha256 for each in kept), *(each.digest for each in beside)]
    provenance += [  # a version vouches for its benchmarks, even those that dropped nothing
        json_digest([name, each.params["ngram"], each.meta["files"], sorted(f.sha256 for f in each.files.values())])
        for name, each in pins.benchmarks.items()
    ]
    given = _Given(tokenizer.meta, files, shards, origins, bad_rows, provenance, fields, trained)
    checks = [check for extent in extents for piece in extent.pieces for check in piece.checks]  # for gc to keep
    inputs: list[Artifact] = [tokenizer, *mixed, *packed, *masked, *pinned, *kept, *sketched, *beside, *checks]
    return STEP.job(params, inputs, lambda: given)


def _summary(selection: Selection, selected: Selected, splits: Sequence[SplitName]) -> SourceSummary:
    extents = [
        {"config": extent.config, "tokens": extent.tokens, **extent.pin}
        | {"read": {split: extent.counts(split) for split in splits}}
        for extent in selection.extents
    ]
    summary = SourceSummary(
        name=selection.source.name,
        tokens=selected.meta["train"]["tokens"],
        documents=selected.meta["train"]["documents"],
        budget=selection.budget,
        validation=selected.meta["validation"],
        dropped=selection.dropped,
        used_as=selection.used_as,
        reason=selection.reason,
        errors=selection.errors,
        parts=cast(list[ExtentSummary], extents),
        selection=selected.id,
    )
    if left_out := selection.left_out:
        summary["left_out"] = left_out
    if selection.source.edit:
        summary["edits"] = _edits(selection)
    if selection.models:
        summary["scores"] = [_score(name, model) for name, model in selection.models.items()]
    if selection.taken and selection.source.take == "best":
        summary["cut_off"] = take.value_of(selection.taken.meta["last_standing"])
    return summary | {"test": selected.meta["test"]} if layout.TEST in splits else summary


def _edits(selection: Selection) -> list[layout.EditSummary]:
    results = [kept.text.meta for kept in selection.pieces if kept.text]
    return [
        layout.EditSummary(
            edit=edit.name_of(each),
            documents=sum(result["touched"][number] for result in results),
            characters=sum(result["removed"][number] for result in results),
        )
        for number, each in enumerate(selection.source.edit)
    ]


def _score(name: str, model: Artifact) -> layout.ScoreSummary:
    file = model.files.get(layout.MODEL)  # a plan's estimate has none
    summary = layout.ScoreSummary(name=name, sha256=file.sha256 if file else "")
    if "accuracy" in model.meta:
        summary["accuracy"] = model.meta["accuracy"]
        summary["examples"] = model.meta["examples"]
    return summary


def _work(draft: Draft, params: DatasetParams, given: _Given) -> DatasetResult:
    draft.files |= given.files
    draft.write(layout.ORIGINS, orjson.dumps(given.origins))
    draft.write(layout.SKIPPED_ROWS, b"".join(orjson.dumps(row) + b"\n" for row in given.bad_rows))
    splits: dict[str, SplitRecord] = {}
    for name, shards in given.shards.items():
        names = [layout.shard_name(name, number) for number in range(len(shards))]
        indexes = [(given.files[f"{each}.parquet"], shard["skip"]) for each, shard in zip(names, shards, strict=True)]
        hashes, lengths, tokens = digests_of_indexes(draft.store.files, indexes)
        masks = [given.files[f"{each}.mask"] for each in names] if given.trained else None
        splits[name] = SplitRecord(
            tokens=tokens,
            documents=sum(shard["documents"] for shard in shards),
            shards=shards,
            fingerprint=layout.split_fingerprint(
                [given.files[f"{each}.bin"] for each in names], masks, hashes, lengths
            ),
        )
        if given.trained:
            splits[name]["trained_tokens"] = sum(given.trained[name])
    dtype = Spec.of(given.tokenizer).dtype
    name = params["recipe"]["tokenizer"]["name"]
    counts = [[each["name"], each["tokens"], each["documents"], each["dropped"]] for each in params["sources"]]
    places = [[each["source"], each["file"], [cut["digest"] for cut in each["slices"]]] for each in given.origins]
    result = DatasetResult(
        fingerprint=layout.dataset_fingerprint(
            given.tokenizer, dtype, {key: s["fingerprint"] for key, s in splits.items()}
        ),
        provenance=json_digest([counts, places, *given.provenance]),
        dtype=dtype,
        tokenizer=cast(
            TokenizerRecord,
            {"name": name, "revision": params["tokenizer_revision"], **given.tokenizer, "library": params["library"]},
        ),
        splits=splits,
        sources=params["sources"],
    )
    if given.trained:
        draft.features.append(layout.MASKS)
        if template := given.files.get(layout.TEMPLATE):  # labels need none
            result["tokenizer"]["chat_template"] = template.sha256
        counted = zip(params["sources"], given.trained["train"], strict=True)
        result["sources"] = [source | {"trained_tokens": tokens} for source, tokens in counted]
    if layout.TEST in splits:
        draft.features.append(layout.TEST)
    if given.fields["names"]:
        result["fields"] = given.fields
    return result


STEP = Step("fingerprint", 2, _work)
