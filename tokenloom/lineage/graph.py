"""What a version was made from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from tokenloom.errors import DamagedError
from tokenloom.lineage.answers import Graph, Node
from tokenloom.storage.artifacts import Artifact, Manifests
from tokenloom.storage.layout import SPLITS, Origin, read_origins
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
    sources = defaultdict(list)
    for source in dataset.meta["sources"]:
        for found in manifests.upstream([part["holdout"] for part in source["parts"]]).keys() - {dataset.inputs[0]}:
            sources[found].append(source["name"])
    files_of = defaultdict(list)
    for origin in origins:
        for piece in origin["slices"]:
            files_of[origin["source"], piece["digest"]].append(origin["file"])
    fresh = dataset.params["fresh_from"]
    top = _node(version.ref, "version", [dataset.id, *fresh], {"fingerprint": version.fingerprint})
    nodes = [top | {"counts": _counts(version.splits), "created": version.created, "run": run(version.run)}]
    for artifact_id, artifact in artifacts.items():
        node = _node(artifact_id, artifact_id.partition("/")[0], [], {}, sources[artifact_id])
        if artifact:
            digests = [digest for _, digest, *_ in artifact.params.get("slices", [])]
            files = [file for source in node["sources"] for digest in digests for file in files_of[source, digest]]
            node["inputs"] = list(dict.fromkeys([*artifact.inputs, *files]))
            node["params"] = _params(artifact, dataset)
            node["counts"] = _counts(artifact.meta.get("splits", artifact.meta))
            node["libraries"], node["created"], node["run"] = artifact.libraries, artifact.created, run(artifact.run)
        nodes.append(node)
    return Graph(ref=version.ref, nodes=[*nodes, *_file_nodes(origins), *_fresh_nodes(opened, fresh)])


def _file_nodes(origins: list[Origin]) -> Iterator[Node]:
    by_file = defaultdict(list)
    for origin in origins:
        by_file[origin["file"]].append(origin)
    for file, reads in by_file.items():
        pin = {key: value for key, value in reads[-1].items() if key not in ("source", "file", "lined", "slices")}
        digests = dict.fromkeys(piece["digest"] for origin in reads for piece in origin["slices"])
        sources = list(dict.fromkeys(origin["source"] for origin in reads))
        yield _node(file, "file", [], pin | {"digests": list(digests)}, sources)


def _fresh_nodes(store: Store, refs: list[str]) -> Iterator[Node]:
    numbers = defaultdict(list)
    for name, _, number in (ref.partition("@v") for ref in refs):
        numbers[name].append(int(number))
    for name in numbers:
        removed = history_of(store, name).removed
        for version in read_versions(store, name, numbers[name]):
            params = {"used_as": "fresh_from", "fingerprint": version.fingerprint, "removed": version.number in removed}
            yield _node(version.ref, "version", [], params) | {"created": version.created}


def _node(name: str, kind: str, inputs: list[str], params: Record, sources: Sequence[str] = ()) -> Node:
    return Node(
        id=name,
        kind=kind,
        inputs=inputs,
        source=next(iter(sources), None),
        sources=list(sources),
        params=params,
        counts={},
        libraries={},
        created=None,
        run=None,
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
