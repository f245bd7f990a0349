"""Keeps the indexes of a version that a source reads, so that lineage reaches through it whatever becomes of it."""

from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Draft
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import ORIGINS, DatasetArtifact, shard_name
from tokenloom.storage.parents import STEP_NAME, Params, Result, parents_of


def job(parent: Contents) -> Job[Params, Result]:
    version, dataset = parent.version, parent.artifact
    params = Params(ref=version.ref, fingerprint=version.fingerprint, provenance=version.provenance)
    return STEP.job(params, parents_of(parent.store, dataset), lambda: dataset, "run")


def _work(draft: Draft, params: Params, dataset: DatasetArtifact) -> Result:
    shards = {split: record["shards"] for split, record in dataset.meta["splits"].items()}
    indexes = [f"{shard_name(split, number)}.parquet" for split in shards for number in range(len(shards[split]))]
    draft.files |= {name: dataset.files[name] for name in [ORIGINS, *indexes]}
    return Result(shards=shards)


STEP = Step(STEP_NAME, 1, _work, size="local")
