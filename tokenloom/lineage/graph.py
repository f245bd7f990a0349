"""What a version was made from, as a graph of its artifacts, input files and earlier versions."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, cast

from tokenloom.errors import DamagedError
from tokenloom.lineage.answers import Graph, Node, Run
from tokenloom.storage.artifacts import Artifact, Manifests
from tokenloom.storage.layout import DOCUMENTS, Origin, read_origins
from tokenloom.storage.parents import Parent, ParentSplit, ancestors_of
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.storage.trained import STEP_NAME, foreign_inputs
from tokenloom.storage.versions import dataset_of, history_of, kept_versions, read_versions, resolve_ref

# Parameters that other nodes show better, or that are only digests.
_BULKY = (
    "slices",
    "places",
    "origins",
    "sources",
    "recipe",
    "benchmarks",
    "limits",
    "earlier",
    "files",
    "by",
    "paths",
    "table",
    "stamp",
    "limit",
    "wave",
    "verdicts",
    "digests",
)
_POSITIONS = ("first_", "last_", "rules")  # the whole numbers in a result that it makes no sense to add up


def upstream(ref: str, *, store: StoreUrl = None) -> Graph:
    """Every artifact, input file and evaluation of a version. One whose manifest is gone has only its id and kind."""
    opened = Store.open(store)
    version = resolve_ref(opened, ref)
    dataset = dataset_of(opened, version)
    origins = read_origins(opened.files, dataset)

    @cache
    def run(run_id: str) -> Run:
        with suppress(DamagedError):
            return cast(Run, {"id": run_id, "flow_run": None} | (opened.get(f"runs/{run_id}.json") or {}))
        return Run(id=run_id, flow_run=None)

    manifests = Manifests(opened)
    artifacts = manifests.upstream([dataset.id]) | manifests.reports([dataset.id])
    benchmarks = {each["artifact"]: each for each in dataset.params.get("benchmarks", [])}
    sources = _sources_by_artifact(dataset, manifests)
    files_of = defaultdict(list)
    for origin in origins:
        for piece in origin["slices"]:
            files_of[origin["source"], piece["digest"]].append(_input_of(origin))
    stored_texts = defaultdict(list)  # a measure names its text by the table's SHA-256, and has no input
    for stored in filter(None, artifacts.values()):
        if table := stored.files.get(DOCUMENTS):
            stored_texts[table.sha256].append(stored.id)
    fresh = dataset.params["fresh_from"]
    top = _node(version.ref, "version", [dataset.id, *fresh], {"fingerprint": version.fingerprint})
    nodes = [top | {"counts": _counts(version.splits), "created": version.created, "run": run(version.run)}]
    for artifact_id, artifact in artifacts.items():
        node = _node(artifact_id, artifact_id.partition("/")[0], [], {}, sources[artifact_id])
        if artifact:
            digests = [digest for _, digest, *_ in artifact.params.get("slices", [])]
            files = [file for source in node["sources"] for digest in digests for file in files_of[source, digest]]
            files += benchmarks[artifact_id]["files"] if artifact_id in benchmarks else []
            files += _files_behind_score(artifact)
            files += [artifact.params["ref"]] if artifact.step in (STEP_NAME, "parent") else []
            texts = stored_texts.get(artifact.params.get("table"), [])
            node["inputs"] = list(dict.fromkeys([*artifact.inputs, *texts, *files]))
            node["params"] = _params(artifact, dataset)
            if artifact_id in benchmarks:
                node["params"] |= {"used_as": "benchmark", "name": benchmarks[artifact_id]["name"]}
            node["counts"] = _counts(artifact.meta.get("splits", artifact.meta))
            node["libraries"] = artifact.libraries
            node["created"] = artifact.created
            node["run"] = run(artifact.run)
        nodes.append(node)
    _put_searches_before_holdouts(nodes)

    source_files = {origin["file"] for origin in origins}
    items = {file for each in benchmarks.values() for file in each["files"]} - source_files
    for_scores = {file for each in artifacts.values() if each for file in _files_behind_score(each)}
    nodes += [_node(file, "file", [], {"used_as": "score"}) for file in sorted(for_scores - items - source_files)]
    for each in foreign_inputs(opened, dataset):
        params = {"used_as": "fresh_from", "fingerprint": each.params["fingerprint"], "removed": False}
        nodes.append(_node(each.params["ref"], "version", [], params))
    nodes += [_node(file, "file", [], {"used_as": "benchmark"}) for file in sorted(items)]
    parent_nodes, all_origins = _through_parents(opened, dataset, origins)
    nodes += [*parent_nodes, *_file_nodes(all_origins), *_fresh_nodes(opened, fresh)]
    return Graph(ref=version.ref, nodes=nodes)


def _sources_by_artifact(dataset: Artifact, manifests: Manifests) -> dict[str, list[str]]:
    """The sources that each artifact serves: those whose selection it lies upstream of.

    The tokenizer, the chat template and the benchmarks are shared, and belong to none.
    """
    shared = {dataset.inputs[0]}
    shared.update(name for name in dataset.inputs if name.startswith("template/"))
    shared.update(each["artifact"] for each in dataset.params.get("benchmarks", []))
    sources = defaultdict(list)
    for source in dataset.meta["sources"]:
        selections = [source["selection"]] if "selection" in source else [part["holdout"] for part in source["parts"]]
        for found in manifests.upstream(selections).keys() - shared:
            sources[found].append(source["name"])
    return sources


def _input_of(origin: Origin) -> str:
    """The node of a file, or of the version that it is a split of."""
    part = ParentSplit.of(origin["file"])
    return part.ref if part else origin["file"]


def _through_parents(store: Store, dataset: Artifact, origins: list[Origin]) -> tuple[list[Node], list[Origin]]:
    """A node for each version that the sources read, however far back, and the real files behind them all."""
    parents: dict[str, Parent] = {each.params["ref"]: each for each in ancestors_of(store, dataset)}
    nodes: dict[str, Node] = {}
    files, waiting = [], deque(origins)
    while waiting:
        origin = waiting.popleft()
        if not (part := ParentSplit.of(origin["file"])):
            files.append(origin)
            continue
        parent = parents[part.ref]
        node = nodes.setdefault(part.ref, _node(part.ref, "version", [], _of_parent(store, parent)))
        if origin["source"] not in node["sources"]:
            earlier = read_origins(store.files, parent)
            node["sources"].append(origin["source"])
            node["source"] = node["sources"][0]
            node["inputs"] = list(dict.fromkeys(map(_input_of, earlier)))
            waiting += [each | {"source": origin["source"]} for each in earlier]
    return list(nodes.values()), files


def _of_parent(store: Store, parent: Parent) -> Record:
    """Its node's parameters. It counts as removed in any store that does not have it."""
    fingerprint = parent.params["fingerprint"]
    kept = kept_versions(store, parent.params["ref"].partition("@")[0])
    return {"fingerprint": fingerprint, "removed": all(each.fingerprint != fingerprint for each in kept)}


def _put_searches_before_holdouts(nodes: list[Node]) -> None:
    """A holdout's manifest has only a digest of its verdicts. It is its selection that names the searches."""
    by_id = {node["id"]: node for node in nodes}
    for selection in (node for node in nodes if node["kind"] == "select"):
        inputs = [by_id[name] for name in selection["inputs"]]
        search_of = {piece: each["id"] for each in inputs if each["kind"] == "search" for piece in each["inputs"]}
        placed = set()
        for holdout in (each for each in inputs if each["kind"] != "search"):
            searches = [search_of[name] for name in holdout["inputs"] if name in search_of]
            holdout["inputs"] = list(dict.fromkeys([*holdout["inputs"], *searches]))
            placed.update(searches)
        selection["inputs"] = [name for name in selection["inputs"] if name not in placed]


def _files_behind_score(artifact: Artifact) -> list[str]:
    if artifact.step == "model":
        return [artifact.params["file"]]
    return list(artifact.params["examples"]) if artifact.step == "classifier" else []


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
    if artifact.step == STEP_NAME:
        return params | {"used_as": "fresh_from"}
    return named | params if artifact.step == "tokenizer" else params


def _counts(result: Mapping[str, Any]) -> dict[str, int]:
    """The whole numbers in any step's result, and in its groups: `train_tokens`, `dropped_blank`."""
    counts: dict[str, int] = {}
    for key, value in result.items():
        if type(value) is int and not key.startswith(_POSITIONS):
            counts[key] = value
        elif isinstance(value, dict):
            counts |= {f"{key}_{name}": count for name, count in value.items() if type(count) is int}
    return counts
