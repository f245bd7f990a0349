"""The dataset: a manifest that names the shards, their fingerprint, and beside it where they came from."""

from dataclasses import dataclass

import orjson

from tokenloom.hashing import json_digest
from tokenloom.recipe.model import Recipe
from tokenloom.redaction import redact_all
from tokenloom.steps.contribution import Contribution
from tokenloom.steps.job import Job, Step
from tokenloom.steps.pack import SHARD
from tokenloom.storage import layout
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.store import Record
from tokenloom.tokenizing.encoder import Spec
from tokenloom.tokenizing.engines import library_line


@dataclass(frozen=True)
class _Payload:
    tokenizer: Artifact
    mix: Artifact
    shards: list[Artifact]
    origins: list[Record]
    bad_rows: list[Record]


def job(
    recipe: Recipe,
    tokenizer: Artifact,
    contributions: list[Contribution],
    mix: Artifact,
    shards: list[Artifact],
    pins: Record,
) -> Job:
    """`pins` is what resolve found beside the sources: the tokenizer's revision, and the versions to be fresh from."""
    parts = [part for source in contributions for part in source.parts]
    origins = [origin for part in parts for origin in part.origins]
    params = pins | {
        "recipe": redact_all(recipe.model_dump(mode="json", exclude_defaults=True)),
        "library": library_line(tokenizer.meta["engine"]),
        "origins": json_digest(origins),
        "sources": [_describe(source, mix, number) for number, source in enumerate(contributions)],
    }
    payload = _Payload(tokenizer, mix, shards, origins, [row for part in parts for row in part.bad_rows])
    return Job(STEP, params, [tokenizer, mix, *shards], lambda: payload)


def _describe(source: Contribution, mix: Artifact, number: int) -> Record:
    return {
        "name": source.source.name,
        **mix.meta["train"]["sources"][number],
        "budget": source.budget,
        "validation": mix.meta["validation"]["sources"][number],
        "dropped": source.dropped,
        "used_as": source.used_as,
        "reason": source.reason,
        "errors": source.errors,
        "parts": [
            {"config": part.config, "tokens": part.tokens, "holdout": part.holdout.id, **part.pin}
            | {"read": {split: part.holdout.meta[split] for split in layout.SPLITS}}
            for part in source.parts
        ],
    }


def _work(draft: Draft, params: Record, payload: _Payload) -> Record:
    draft.files |= payload.tokenizer.files | payload.mix.files
    draft.files |= {f"{shard.params['shard']}.bin": shard.files[SHARD] for shard in payload.shards}
    draft.write(layout.ORIGINS, orjson.dumps(payload.origins))
    draft.write(layout.SKIPPED_ROWS, b"".join(orjson.dumps(row) + b"\n" for row in payload.bad_rows))
    splits = {}
    for name in layout.SPLITS:
        split = payload.mix.meta[name]
        ids = [draft.files[f"{layout.shard_name(name, number)}.bin"] for number in range(len(split["shards"]))]
        splits[name] = {key: split[key] for key in ("tokens", "documents", "shards")}
        splits[name]["fingerprint"] = layout.split_fingerprint(ids, split["hashes_sha256"], split["lengths_sha256"])
    spec, dtype = payload.tokenizer.meta, Spec(**payload.tokenizer.meta).dtype
    named = {"name": params["recipe"]["tokenizer"]["name"], "revision": params["tokenizer_revision"]}
    counts = [[source[key] for key in ("name", "tokens", "documents", "dropped")] for source in params["sources"]]
    places = [[o["source"], o["file"], [part["digest"] for part in o["slices"]]] for o in payload.origins]
    return {
        "fingerprint": layout.dataset_fingerprint(spec, dtype, {name: s["fingerprint"] for name, s in splits.items()}),
        "provenance": json_digest([counts, places]),
        "dtype": dtype,
        "tokenizer": named | spec | {"library": params["library"]},
        "splits": splits,
        "sources": params["sources"],
    }


STEP = Step("fingerprint", 1, _work, heavy=False)
