"""The recipe that made a version, with all that could move since pinned as it was then."""

from copy import deepcopy

from tokenloom.recipe.source import HUB_PATH
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.storage.trained import foreign_inputs, is_carried, name_and_number
from tokenloom.storage.versions import dataset_of, resolve_ref


def recipe(ref: str, *, store: StoreUrl = None) -> Record:
    """Hub data sets and tokenizers name their commits, and `fresh_from` its versions. `build` takes the result.

    Files cannot be pinned, and credentials were never stored: `expect` tells whether the result is the same.
    """
    opened = Store.open(store)
    dataset = dataset_of(opened, resolve_ref(opened, ref))
    pinned = deepcopy(dataset.params["recipe"])
    commits = {each["name"]: part.get("revision") for each in dataset.meta["sources"] for part in each["parts"]}
    for source in [*pinned["sources"], *pinned.get("reserves", [])]:
        _pin(source, commits.get(source["name"]))
    for benchmark, read in zip(pinned.get("decontaminate", []), dataset.params.get("benchmarks", []), strict=True):
        _pin(benchmark, read.get("revision"))
    if commit := dataset.params["tokenizer_revision"]:
        pinned["tokenizer"]["name"] = f"{pinned['tokenizer']['name'].partition('@')[0]}@{commit}"
    if "fresh_from" in pinned:
        foreign = [_ref_of(each) for each in foreign_inputs(opened, dataset)]
        pinned["fresh_from"] = [*dataset.params["fresh_from"], *foreign]
    return pinned


def _ref_of(foreign: Artifact) -> str:
    """A version that came with a copy goes by its fingerprint, so that the recipe needs no other store."""
    if not is_carried(foreign):
        return str(foreign.params["ref"])
    name, _ = name_and_number(foreign.params)
    return f"{name}@{foreign.params['fingerprint'][:16]}"


def _pin(source: Record, commit: object) -> None:
    if commit and (hub := HUB_PATH.fullmatch(source["path"][0].rstrip("/"))):
        source |= {"path": [f"hf://datasets/{hub[1]}" + (f"/{hub[3]}" if hub[3] else "")], "revision": commit}
