"""What a version trained on and held out: all that `fresh_from` needs of it, and all that outlives it.

Of a version in another store it is copied, as an artifact, so that no later query needs that store.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

from tokenloom.hashing import json_digest
from tokenloom.storage.artifacts import Artifact, File, Manifests, all_artifact_ids, inputs_made_by
from tokenloom.storage.files import Files
from tokenloom.storage.layout import (
    ORIGINS,
    SPLITS,
    DatasetArtifact,
    SplitName,
    sketch_files,
    sketches_name,
    split_files,
    splits_of,
)
from tokenloom.storage.store import Record, Store
from tokenloom.storage.versions import Version, dataset_of, is_removed, resolve_ref

STEP_NAME = "fresh"


class Trained(NamedTuple):
    ref: str
    origins: File
    indexes: list[File]  # of its training split
    held_out: dict[SplitName, list[File]]  # the indexes of its other splits
    grouped: bool  # whether `holdout.by`, or texts before their edits, gave its documents their sides
    sketches: list[File]  # of all its splits. It has none unless it was built with `near_dedupe`

    def files(self) -> dict[str, File]:
        """Its files, by their names in the artifact of a foreign version."""
        files = {ORIGINS: self.origins}
        files |= {f"{number:07}.parquet": file for number, file in enumerate(self.indexes)}
        for side, indexes in self.held_out.items():
            files |= {f"{side}-{number:07}.parquet": file for number, file in enumerate(indexes)}
        return files | {sketches_name(number): file for number, file in enumerate(self.sketches)}

    def meta(self) -> Record:
        return {"grouped": self.grouped}


class Foreign(TypedDict):
    """The parameters of the artifact that stands for a version in another store."""

    ref: str  # STORE/name@v3
    fingerprint: str
    dataset: str  # its id there


def holdout_field(dataset: DatasetArtifact) -> str | None:
    """Its recipe's `holdout.by`."""
    field: str | None = dataset.params["recipe"].get("holdout", {}).get("by")
    return field


def is_grouped(dataset: DatasetArtifact) -> bool:
    """Whether something other than their own hashes gave its documents their sides."""
    return bool(holdout_field(dataset) or dataset.params.get("identified"))


def trained_of(ref: str, dataset: DatasetArtifact) -> Trained:
    indexes = {side: split_files(dataset, side, ".parquet") for side in splits_of(dataset)}
    training = indexes.pop("train")
    return Trained(ref, dataset.files[ORIGINS], training, indexes, is_grouped(dataset), sketch_files(dataset))


def trained_in(store: Store, version: Version) -> Trained:
    """What a version in this store trained on, whether or not it was removed."""
    trained = trained_of(version.ref, dataset_of(store, version))
    held_out = [file for indexes in trained.held_out.values() for file in indexes]
    if is_removed(store, version) and not all(store.files.entry(file.path) for file in held_out):
        return trained._replace(held_out={})  # a store of format 1 or 2 kept only a removed version's training indexes
    return trained


def foreign(files: Files, version: Version) -> Foreign:
    return Foreign(ref=files.describe(version.ref), fingerprint=version.fingerprint, dataset=version.dataset)


def name_and_number(params: Mapping[str, Any]) -> tuple[str, str]:
    """The name and number of a foreign version, as `web` and `v3`."""
    name, _, number = params["ref"].rpartition("/")[2].partition("@")
    return name, number


def copied(artifact: Artifact) -> Trained:
    """What a foreign version trained on, from its artifact."""

    def indexes(start: str) -> list[File]:
        return [file for name, file in artifact.files.items() if name.startswith(start)]

    training = [file for name, file in artifact.files.items() if name[0].isdigit()]
    held_out = {side: indexes(f"{side}-") for side in SPLITS[1:]}
    grouped = artifact.meta.get("grouped", False)
    return Trained(artifact.params["ref"], artifact.files[ORIGINS], training, held_out, grouped, sketch_files(artifact))


def carried_id(params: Foreign) -> str:
    """The id of a foreign version's artifact if `copy` made it. It then stands for its version in this store."""
    return f"{STEP_NAME}/{json_digest(params)[:32]}"


def is_carried(artifact: Artifact) -> bool:
    return artifact.id == carried_id(artifact.params)


def carried_versions(store: Store, name: str) -> list[Artifact]:
    """The versions of a name that are here only because a copied version is fresh from them."""
    found = filter(None, Manifests(store).get(sorted(all_artifact_ids(store, STEP_NAME))).values())
    return [each for each in found if is_carried(each) and name_and_number(each.params)[0] == name]


def foreign_inputs(store: Store, dataset: DatasetArtifact) -> list[Artifact]:
    """The versions in other stores that a dataset is fresh from."""
    return inputs_made_by(store, dataset, STEP_NAME)


def trained_before(store: Store, dataset: DatasetArtifact) -> list[Trained]:
    """Each version that a dataset is fresh from."""
    versions = [resolve_ref(store, ref, removed_too=True) for ref in dataset.params["fresh_from"]]
    own = [trained_in(store, version) for version in versions]
    return own + list(map(copied, foreign_inputs(store, dataset)))


def sides_to_keep(earlier: list[Trained], *, grouped: bool) -> list[tuple[Trained, SplitName, File]]:
    """The indexes of what earlier versions held out, where `holdout.by` could put such a text on another side."""
    at_risk = [each for each in earlier if grouped or each.grouped]
    return [(each, side, file) for each in at_risk for side, indexes in each.held_out.items() for file in indexes]
