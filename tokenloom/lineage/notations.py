"""A lineage graph for other tools: as a Mermaid flowchart, and as OpenLineage run events."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit
from uuid import NAMESPACE_URL, uuid5

from tokenloom import __version__
from tokenloom.lineage.answers import Dependent, Dependents, Graph, Node
from tokenloom.lineage.outline import LEFT_OUT, Box, outline
from tokenloom.storage.store import Record
from tokenloom.wording import counted, one_line

# A label may hold HTML, Markdown, icons and formulas, so all but plain words goes as entity codes.
_MARKUP = re.compile(r"[^\w ,./@×-]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|@(?=\S*\.)|(?<=direction) ")
_SHAPES = {"version": ("([", "])"), "file": ("[(", ")]")}
_SPEC = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/"
_VERSION_FACET = "https://openlineage.io/spec/facets/1-0-1/DatasetVersionDatasetFacet.json"
_PRODUCER = f"pkg:pypi/tokenloom@{__version__}"


def mermaid(graph: Graph) -> str:
    """A graph as a Mermaid flowchart, with no fence. It grows with the sources, not with files or pieces."""
    boxes = outline(graph)
    lines = [_node(box.number, box.kind, [box.title, *box.details]) for box in boxes]
    return _chart(lines + [_edge(earlier, box.number) for box in boxes for earlier in box.inputs])


def sources_mermaid(boxes: list[Box]) -> str:
    """A flowchart with one line for each source. It is as wide with fifty as with one, so no page shrinks it."""
    lines = [_node(0, "version", [boxes[0].title])]
    for number, source in enumerate(dict.fromkeys(box.source for box in boxes if box.source), 1):
        own = {box.kind: box for box in boxes if box.source == source}
        read = counted(len(own["file"].nodes) if "file" in own else 0, "file")
        given = "".join(own["select"].details) if "select" in own else ""
        lines += [_node(number, "file", [source or "", read]), f'n{number} -->|"{_escaped(given) or " "}"| n0']
    for box in (box for box in boxes if box.left_out and box.kind in ("benchmark", "version")):
        name = f"left{box.number}"
        lines += [_node(name, box.kind, [box.title, box.details[0]]), f'n{name} -.->|"{LEFT_OUT}"| n0']
    return _chart(lines)


def _edge(earlier: Box, later: int) -> str:
    return f"n{earlier.number} {'-.->' if earlier.left_out else '-->'} n{later}"


def way_of(dependent: Dependent) -> str:
    """What a version depends through, in words."""
    return f"{dependent.get('used_as', '')} {dependent['through']}".lstrip()


def dependents_mermaid(dependents: Dependents) -> str:
    versions = dependents["versions"]
    numbers = {version["ref"]: number for number, version in enumerate(versions, 1)}
    lines = [_node(0, "", [dependents["of"]]), *(_node(number, "version", [ref]) for ref, number in numbers.items())]
    for version in versions:
        earlier = numbers.get(version["through"].removeprefix("fresh_from "), 0)
        lines.append(f'n{earlier} -->|"{_escaped(way_of(version))}"| n{numbers[version["ref"]]}')
    return _chart(lines)


def _chart(lines: list[str]) -> str:
    return "\n  ".join(["flowchart LR", *lines])


def _node(number: int | str, kind: str, label: list[str]) -> str:
    opening, closing = _SHAPES.get(kind, ("[", "]"))
    return f'n{number}{opening}"{"<br/>".join(map(_escaped, label))}"{closing}'


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda match: f"#{ord(match[0])};", one_line(text))


def run_events(graph: Graph, store: str) -> list[Record]:
    """START and COMPLETE of one run, from the input files to the version.

    `store` is the store's location, which names its versions in a catalogue.
    """
    version, *others = graph["nodes"]
    run: Mapping[str, object] = version["run"] or {}
    tokenizer = next((node["params"] for node in others if node["kind"] == "tokenizer"), {})
    described = _facet(f"{_SPEC}RunFacet", run=run, tokenizer=tokenizer, counts=version["counts"])
    # The id is the same on every export, so that sending the events twice makes one run.
    run_id = uuid5(NAMESPACE_URL, f"{run.get('id')}/{version['id']}")
    event = {
        "producer": _PRODUCER,
        "schemaURL": f"{_SPEC}RunEvent",
        "run": {"runId": str(run_id), "facets": {"tokenloom_build": described}},
        "job": {"namespace": "tokenloom", "name": f"build.{version['id'].partition('@')[0]}"},
        "inputs": [_input(node, store) for node in others if node["kind"] in ("file", "version")],
        "outputs": [_dataset(version, store)],
    }
    return [
        {"eventType": "START", "eventTime": run.get("started") or version["created"]} | event,
        {"eventType": "COMPLETE", "eventTime": version["created"]} | event,
    ]


def _input(node: Node, store: str) -> Record:
    """The specification has one kind of input, so a facet tells apart those that only said what to leave out."""
    if not (used_as := node["params"].get("used_as")):
        return _dataset(node, store)
    use = _facet(f"{_SPEC}InputDatasetFacet", usedAs=used_as, trainedOn=False)
    return _dataset(node, store) | {"inputFacets": {"tokenloom_use": use}}


def _dataset(node: Node, store: str) -> Record:
    location = (
        f"{store.rstrip('/')}/{node['id']}" if node["kind"] == "version" and "/" not in node["id"] else node["id"]
    )
    namespace, name = "file", location
    if "://" in location and not location.startswith("/"):
        parts = urlsplit(location)
        namespace = f"{parts.scheme}://{parts.netloc}"
        name = location[len(namespace) + 1 :]
    pin = next(filter(None, map(node["params"].get, ("fingerprint", "revision", "etag"))), None)
    facet = _facet(f"{_VERSION_FACET}#/$defs/DatasetVersionDatasetFacet", datasetVersion=pin)
    return {"namespace": namespace, "name": name, "facets": {"version": facet} if pin else {}}


def _facet(schema: str, **fields: object) -> Record:
    return {"_producer": _PRODUCER, "_schemaURL": schema, **fields}
