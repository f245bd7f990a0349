"""The recipe that made a version, with all that could move since pinned as it was then."""

import os
from copy import deepcopy
from pathlib import Path

import yaml

from tokenloom.errors import DamagedError, UsageError
from tokenloom.lineage.tools import is_a_file
from tokenloom.recipe.source import HUB_PATH
from tokenloom.storage.artifacts import Artifact, read_file, read_manifest
from tokenloom.storage.layout import CODE_STEP, TokenizerRecord, sources_in
from tokenloom.storage.parents import SCHEME
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.storage.trained import foreign_inputs, is_carried, name_and_number
from tokenloom.storage.versions import Version, dataset_of, resolve_ref


def recipe(ref: str, *, store: StoreUrl = None) -> Record:
    """The recipe that made a version, in a form that `build` takes.

    Hub data sets and tokenizers name their commits, and `fresh_from` and sources their versions.
    Files cannot be pinned, and credentials were never stored: `expect` tells whether the result is the same.
    """
    opened = Store.open(store)
    dataset = dataset_of(opened, resolve_ref(opened, ref))
    pinned = deepcopy(dataset.params["recipe"])
    commits = {each["name"]: part.get("revision") for each in dataset.meta["sources"] for part in each["parts"]}
    parents = {each["name"]: part.get("version") for each in dataset.meta["sources"] for part in each["parts"]}
    for name, source in sources_in(pinned).items():
        _pin(source, commits.get(name))
        if parent := parents.get(name):
            source["path"] = [f"{SCHEME}{parent}"]
    for benchmark, read in zip(pinned.get("decontaminate", []), dataset.params.get("benchmarks", []), strict=True):
        _pin(benchmark, read.get("revision"))
    if commit := dataset.params["tokenizer_revision"]:
        pinned["tokenizer"]["name"] = f"{pinned['tokenizer']['name'].partition('@')[0]}@{commit}"
    if "fresh_from" in pinned:
        foreign = [_ref_of(each) for each in foreign_inputs(opened, dataset)]
        pinned["fresh_from"] = [*dataset.params["fresh_from"], *foreign]
    return pinned


def as_yaml(pinned: Record, version: Version) -> str:
    heading = f"# This made {version.ref}. To make it again: tokenloom build FILE --expect {version.fingerprint}\n"
    return heading + yaml.safe_dump(pinned, sort_keys=False, default_flow_style=None, width=120)  # it escapes


def own_code(store: Store, version: Version) -> dict[str, bytes]:
    """The source of the recipe's own functions, by each file's path from the recipe's folder."""
    files: dict[str, bytes] = {}
    for name in dataset_of(store, version).inputs:
        if name.startswith(f"{CODE_STEP}/"):
            if not (code := read_manifest(store, name)):
                raise DamagedError(f"{store.files.describe()} has lost the manifest of {name}")
            files |= dict.fromkeys(code.params["digests"], b"")  # an empty file is not stored
            files |= {path: read_file(store.files, file) for path, file in code.files.items()}
    return files


def write_recipe(ref: str, out: str | os.PathLike[str], *, store: StoreUrl = None) -> list[str]:
    """Write a version's `recipe.yaml` and its own code into a new or empty folder, and give the files' paths."""
    opened, folder = Store.open(store), Path(os.path.abspath(os.path.expanduser(out)))
    version = resolve_ref(opened, ref)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is there already, and is no empty folder: name a new one")
    pinned, files = recipe(version.ref, store=store), own_code(opened, version)
    if files:  # then the code is looked for here, and the data where it was
        _anchor(pinned, dataset_of(opened, version).meta["tokenizer"])
    files["recipe.yaml"] = as_yaml(pinned, version).encode()
    paths = {Path(os.path.normpath(folder / name)): content for name, content in files.items()}
    if not all(path.is_relative_to(folder) for path in paths):
        raise DamagedError(f"{version.ref} names a file of code outside its recipe's folder")
    for path, content in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return sorted(map(str, paths))


def _anchor(pinned: Record, tokenizer: TokenizerRecord) -> None:
    """Take a recipe's `folder` out, and put it before each relative path."""
    folder = pinned.pop("folder", "")

    def full(path: str) -> str:
        local = path.removeprefix("file://").removeprefix("local://")
        return path if "://" in local or local.startswith("~") else os.path.join(folder, local)

    for source in [*sources_in(pinned).values(), *pinned.get("decontaminate", [])]:
        source["path"] = list(map(full, source["path"]))
        for score in source.get("scores", {}).values():
            score |= {"model": full(score["model"])} if "model" in score else {"like": list(map(full, score["like"]))}
    if is_a_file(tokenizer):
        pinned["tokenizer"]["name"] = full(pinned["tokenizer"]["name"])
    if template := pinned["tokenizer"].get("chat_template"):
        pinned["tokenizer"]["chat_template"] = full(template)


def _ref_of(foreign: Artifact) -> str:
    """The ref of another store's version. One that came with a copy goes by its fingerprint, and needs no store."""
    if not is_carried(foreign):
        return str(foreign.params["ref"])
    name, _ = name_and_number(foreign.params)
    return f"{name}@{foreign.params['fingerprint'][:16]}"


def _pin(source: Record, commit: object) -> None:
    if commit and (hub := HUB_PATH.fullmatch(source["path"][0].rstrip("/"))):
        source |= {"path": [f"hf://datasets/{hub[1]}" + (f"/{hub[3]}" if hub[3] else "")], "revision": commit}
