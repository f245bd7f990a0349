"""What a version was made from."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from tokenloom.errors import DamagedError
from tokenloom.lineage.answers import Graph, Node
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.layout import SPLITS, read_origins
from tokenloom.storage.manifests import Manifests
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.storage.versions import dataset_of, history_of, read_versions, resolve_ref

_BULKY = ("slices", "places", "origins", "sources", "recipe")  # parameters that other nodes show better
_COUNTS = ("rows", "documents", "tokens", "problems", "vocab_size")


def upstream(ref: str, *, store: StoreUrl = None) -> Graph:
    """Every artifact, input file and evaluation of a version. One whose manifest is gone has only its id and kind."""
    opened = Store.open(store)
    version = resolve_ref(opened, ref)
    dataset = dataset_of(opened, version)
    origins = read_origins(opened.files, dataset)

    @cache
    def run(run_id: str) -> Record:
        with suppress(DamagedError):
            return {"id": run_id, "flow_run": None} | (opened.get(f"runs/{run_id}.json") or {})
        return {"id": run_id, "flow_run": None}

    manifests = Manifests(opened)
    artifacts = manifests.upstream([dataset.id]) | manifests.reports([dataset.id])
    sources: dict[str, str] = {}
    for source in dataset.meta["sources"]:
        reached = manifests.upstream([part["holdout"] for part in source["parts"]])
        sources |= {found: source["name"] for found in reached if found != dataset.inputs[0]}
    files_of = defaultdict(list)
    for origin in origins:
        for piece in origin["slices"]:
            files_of[piece["digest"]].append(origin["file"])
    fresh = dataset.params["fresh_from"]
    top = _node(version.ref, "version", [dataset.id, *fresh], {"fingerprint": version.fingerprint})
    nodes = [top | {"counts": _counts(version.splits), "created": version.created, "run": run(version.run)}]
    for artifact_id, artifact in artifacts.items():
        node = _node(artifact_id, artifact_id.partition("/")[0], [], {}, sources.get(artifact_id))
        if artifact:
            files = [file for _, digest, *_ in artifact.params.get("slices", []) for file in files_of[digest]]
            node["inputs"] = list(dict.fromkeys([*artifact.inputs, *files]))
            node["params"] = _params(artifact, dataset)
            node["counts"] = _counts(artifact.meta.get("splits", artifact.meta))
            node["libraries"], node["created"], node["run"] = artifact.libraries, artifact.created, run(artifact.run)
        nodes.append(node)
    for origin in {origin["file"]: origin for origin in origins}.values():
        pin = {key: value for key, value in origin.items() if key not in ("source", "file", "lined", "slices")}
        digests = {"digests": [piece["digest"] for piece in origin["slices"]]}
        nodes.append(_node(origin["file"], "file", [], pin | digests, origin["source"]))
    return Graph(ref=version.ref, nodes=[*nodes, *_fresh_nodes(opened, fresh)])


def _fresh_nodes(store: Store, refs: list[str]) -> Iterator[Node]:
    numbers = defaultdict(list)
    for name, _, number in (ref.partition("@v") for ref in refs):
        numbers[name].append(int(number))
    for name in numbers:
        removed = history_of(store, name).removed
        for version in read_versions(store, name, numbers[name]):
            params = {"used_as": "fresh_from", "fingerprint": version.fingerprint, "removed": version.number in removed}
            yield _node(version.ref, "version", [], params) | {"created": version.created}


def _node(name: str, kind: str, inputs: list[str], params: Record, source: str | None = None) -> Node:
    return Node(
        id=name, kind=kind, inputs=inputs, source=source, params=params, counts={}, libraries={}, created=None, run=None
    )


def _params(artifact: Artifact, dataset: Artifact) -> Record:
    params = {key: value for key, value in artifact.params.items() if key not in _BULKY}
    named = {key: dataset.meta["tokenizer"][key] for key in ("name", "revision")}
    if artifact.step == "evaluate":
        return params | {key: artifact.meta[key] for key in ("fingerprint", "overall")}
    return named | params if artifact.step == "tokenizer" else params


def _counts(meta: Record) -> dict[str, int]:
    counts = {key: meta[key] for key in _COUNTS if key in meta}
    counts |= {
        f"{split}_{key}": meta[split][key] for split in SPLITS if split in meta for key in ("documents", "tokens")
    }
    return counts | {f"dropped_{reason}": count for reason, count in meta.get("dropped", {}).items()}
