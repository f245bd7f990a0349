"""What a version trained on: all that `fresh_from` needs of it, and all that outlives it.

Of a version in another store it is copied, as an artifact, so that no later query needs that store.
"""

from typing import NamedTuple, TypedDict

from tokenloom.errors import DamagedError
from tokenloom.storage.artifacts import Artifact, File, read_manifest
from tokenloom.storage.files import Files
from tokenloom.storage.layout import ORIGINS, DatasetArtifact, split_files
from tokenloom.storage.store import Store
from tokenloom.storage.versions import Version, dataset_of, resolve_ref

STEP_NAME = "fresh"


class Trained(NamedTuple):
    ref: str
    origins: File
    indexes: list[File]

    def files(self) -> dict[str, File]:
        """By their names in such an artifact."""
        return {ORIGINS: self.origins} | {f"{number:07}.parquet": file for number, file in enumerate(self.indexes)}


class Foreign(TypedDict):
    """The parameters of such an artifact."""

    ref: str  # STORE/name@v3
    fingerprint: str
    dataset: str  # its id there


def trained_of(ref: str, dataset: DatasetArtifact) -> Trained:
    return Trained(ref, dataset.files[ORIGINS], split_files(dataset, "train", ".parquet"))


def foreign(files: Files, version: Version) -> Foreign:
    return Foreign(ref=files.describe(version.ref), fingerprint=version.fingerprint, dataset=version.dataset)


def copied(artifact: Artifact) -> Trained:
    indexes = [file for name, file in artifact.files.items() if name != ORIGINS]
    return Trained(artifact.params["ref"], artifact.files[ORIGINS], indexes)


def foreign_inputs(store: Store, dataset: DatasetArtifact) -> list[Artifact]:
    found = {name: read_manifest(store, name) for name in dataset.inputs if name.startswith(f"{STEP_NAME}/")}
    if lost := [name for name, artifact in found.items() if not artifact]:
        raise DamagedError(f"{store.files.describe()} has lost the manifest of {lost[0]}")
    return list(filter(None, found.values()))


def trained_before(store: Store, dataset: DatasetArtifact) -> list[Trained]:
    """Each version that a dataset is fresh from."""
    versions = [resolve_ref(store, ref, removed_too=True) for ref in dataset.params["fresh_from"]]
    own = [trained_of(version.ref, dataset_of(store, version)) for version in versions]
    return own + list(map(copied, foreign_inputs(store, dataset)))
