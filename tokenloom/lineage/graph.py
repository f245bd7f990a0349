"""What a version was made from, and what was made from a file, a hub data set, an artifact or a version."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, cast

from tokenloom.errors import DamagedError, RefError, UsageError
from tokenloom.lineage.answers import Dependent, Dependents, Graph, Node, Run
from tokenloom.lineage.tools import tools_of
from tokenloom.redaction import redact
from tokenloom.storage.artifacts import Artifact, Manifests, all_artifact_ids
from tokenloom.storage.layout import DOCUMENTS, Origin, read_origins
from tokenloom.storage.parents import Parent, ParentSplit, ancestors_of, parents_of
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.storage.trained import STEP_NAME, foreign_inputs
from tokenloom.storage.versions import dataset_of, histories, history_of, read_versions, resolve_ref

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
    sources, shared = (
        defaultdict(list),
        {dataset.inputs[0], *benchmarks, *(n for n in dataset.inputs if n.startswith("template/"))},
    )
    for source in dataset.meta["sources"]:
        # Whatever lies upstream of a source's selection is that source's, apart from the tokenizer and benchmarks.
        selections = [source["selection"]] if "selection" in source else [part["holdout"] for part in source["parts"]]
        for found in manifests.upstream(selections).keys() - shared:
            sources[found].append(source["name"])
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
            node["libraries"], node["created"], node["run"] = artifact.libraries, artifact.created, run(artifact.run)
        nodes.append(node)
    _put_searches_before_holdouts(nodes)
    items = {file for each in benchmarks.values() for file in each["files"]} - {origin["file"] for origin in origins}
    for_scores = {file for each in artifacts.values() if each for file in _files_behind_score(each)}
    for_scores -= items | {origin["file"] for origin in origins}
    nodes += [_node(file, "file", [], {"used_as": "score"}) for file in sorted(for_scores)]
    for each in foreign_inputs(opened, dataset):
        nodes.append(
            _node(
                each.params["ref"],
                "version",
                [],
                {"used_as": "fresh_from", "fingerprint": each.params["fingerprint"], "removed": False},
            )
        )
    nodes += [_node(file, "file", [], {"used_as": "benchmark"}) for file in sorted(items)]
    parent_nodes, all_origins = _through_parents(opened, dataset, origins)
    nodes += [*parent_nodes, *_file_nodes(all_origins), *_fresh_nodes(opened, fresh)]
    return Graph(ref=version.ref, nodes=nodes)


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
        node = nodes.setdefault(part.ref, _node(part.ref, "version", [], {"fingerprint": parent.params["fingerprint"]}))
        if origin["source"] not in node["sources"]:
            earlier = read_origins(store.files, parent)
            node["sources"].append(origin["source"])
            node["source"] = node["sources"][0]
            node["inputs"] = list(dict.fromkeys(map(_input_of, earlier)))
            waiting += [each | {"source": origin["source"]} for each in earlier]
    return list(nodes.values()), files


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


def downstream(of: str | os.PathLike[str], *, store: StoreUrl = None) -> Dependents:
    """The versions that depend on an artifact, a file or folder, a hub data set, a tokenizer, or another version."""
    opened, subject = Store.open(store), os.fspath(of)
    if not subject:
        raise UsageError("name a version, an artifact, a file, a folder or a hub data set")
    known = histories(opened)
    versions = [v for history in known.values() for v in read_versions(opened, history.name, history.numbers)]
    datasets = dict(
        zip((v.ref for v in versions), opened.files.each(lambda v: dataset_of(opened, v), versions), strict=True)
    )
    through = _users_of_files(opened, subject, datasets)
    if subject in known:  # a dataset may have the name of its tokenizer
        through = {ref: each for ref, each in through.items() if each.get("used_as") != "tokenizer"}
    if not through and re.fullmatch(r"([a-z]+/)?[0-9a-f]{6,32}", subject):
        through = _users_of_artifact(opened, subject, datasets)
    start = set(through)
    # A bare word that is nothing else is taken as a ref, so that a mistyped name is an error and not an empty answer.
    if not through and "/" not in subject and (subject in known or not os.path.exists(os.path.expanduser(subject))):
        start = {resolve_ref(opened, subject, removed_too=True).ref}
    while start:
        reached = {
            ref: Dependent(ref=ref, through=way)
            for ref, dataset in datasets.items()
            for earlier, way in _versions_behind(opened, dataset)
            if earlier in start and ref not in through
        }
        through, start = through | reached, set(reached)
    kept = [v.ref for v in versions if v.number not in known[v.name].removed]
    return Dependents(of=redact(subject), versions=[through[ref] for ref in kept if ref in through])


def _versions_behind(store: Store, dataset: Artifact) -> Iterator[tuple[str, str]]:
    """Each with the way in which a dataset depends on it."""
    yield from ((ref, f"fresh_from {ref}") for ref in dataset.params["fresh_from"])
    yield from ((each.params["ref"], each.params["ref"]) for each in parents_of(store, dataset))


def _users_of_files(store: Store, subject: str, datasets: dict[str, Artifact]) -> dict[str, Dependent]:
    on_hub = subject.startswith("hf://") or re.fullmatch(r"[\w.-]+/[\w.-]+@[0-9a-f]{6,40}", subject)
    place, _, revision = redact(subject).partition("@") if on_hub else (redact(subject), "", "")
    local = os.path.expanduser(place)
    names = {place.rstrip("/"), f"hf://datasets/{place}", os.path.abspath(local), os.path.realpath(local)}
    inside = tuple(name + mark for name in names for mark in ("/", "::"))
    found: dict[str, Dependent] = {}
    for ref, dataset in datasets.items():
        for file, pinned, dependent in _files_behind(store, ref, dataset):
            if (file in names or file.startswith(inside)) and pinned.startswith(revision):
                found.setdefault(ref, dependent)
    return found


def _files_behind(store: Store, ref: str, dataset: Artifact) -> Iterator[tuple[str, str, Dependent]]:
    """Each file that shaped a dataset, with its hub revision and the way in which it did."""
    for origin in read_origins(store.files, dataset):
        yield origin["file"], str(origin.get("revision", "")), Dependent(ref=ref, through=origin["file"])
    for ancestor in ancestors_of(store, dataset):  # which may be in no store any more
        for origin in read_origins(store.files, ancestor):
            yield origin["file"], str(origin.get("revision", "")), Dependent(ref=ref, through=ancestor.params["ref"])
    for benchmark in dataset.params.get("benchmarks", []):
        for file in benchmark["files"]:
            yield file, benchmark.get("revision", ""), Dependent(ref=ref, through=file, used_as="benchmark")
    for tool in tools_of(dataset):
        yield tool.name, tool.revision, Dependent(ref=ref, through=tool.name, used_as=tool.used_as)
    for earlier in foreign_inputs(store, dataset):  # a version in another store, which is not asked
        dependent = Dependent(ref=ref, through=f"fresh_from {earlier.params['ref']}")
        for origin in read_origins(store.files, earlier):
            yield origin["file"], str(origin.get("revision", "")), dependent


def _users_of_artifact(store: Store, subject: str, datasets: dict[str, Artifact]) -> dict[str, Dependent]:
    matches = [
        found
        for found in all_artifact_ids(store)
        if subject in (found[: len(subject)], found.partition("/")[2][: len(subject)])
    ]
    if len(matches) > 1:
        raise RefError(f"{subject} is ambiguous: it matches {', '.join(sorted(matches)[:10])}")
    if not matches and "/" in subject:
        raise RefError(f"there is no artifact {subject}")
    manifests = Manifests(store)
    return {
        ref: Dependent(ref=ref, through=found)
        for found in matches
        for ref, dataset in datasets.items()
        if found in manifests.upstream([dataset.id])
    }
