"""A lineage graph made small enough to read: one box for all of a source's files, and one for each step's pieces."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tokenloom.lineage.answers import Graph, Node
from tokenloom.wording import counted, short_count


@dataclass(eq=False)
class Box:
    number: int
    kind: str
    source: str | None
    nodes: list[Node] = field(default_factory=list)
    inputs: list["Box"] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter[str]()
        for node in self.nodes:
            counts.update(node["counts"])
        return dict(counts)

    @cached_property
    def depth(self) -> int:
        """How many boxes lie before it."""
        return max((each.depth + 1 for each in self.inputs), default=0)

    @property
    def title(self) -> str:
        first, count = self.nodes[0], len(self.nodes)
        if self.kind == "version":
            return first["id"] if count == 1 else counted(count, "version")
        name = counted(count, "file") if self.kind == "file" else self.kind + (f" ×{count:,}" if count > 1 else "")
        return f"{self.source}: {name}" if self.source else name

    @property
    def details(self) -> list[str]:
        params, counts = self.nodes[0]["params"], self.counts
        if "used_as" in params:
            return [params["used_as"]]
        revisions = {f"revision {n['params']['revision'][:12]}" for n in self.nodes if n["params"].get("revision")}
        if self.kind == "file":
            return [*_ends([node["id"] for node in self.nodes]), *sorted(revisions)]
        if self.kind == "tokenizer":
            return [params["name"], *revisions] if params else []
        key = next((key for key in ("train_tokens", "tokens", "rows") if key in counts), None)
        return [f"{short_count(counts[key])} {key.replace('_', ' ')}"] if key else []


def outline(graph: Graph) -> list[Box]:
    """The version's box first. An edge that a longer path implies is left out.

    What several sources share is in a box of each, so that no source hangs from another's files.
    """
    boxes: dict[tuple[str, str | None, bool], Box] = {}
    boxes_of = defaultdict(list)
    for node in graph["nodes"]:
        sources: Sequence[str | None] = node["sources"]
        for source in sources or [node["source"]]:
            key = node["kind"], source, node["id"] == graph["ref"]
            box = boxes.setdefault(key, Box(len(boxes), node["kind"], source))
            box.nodes.append(node)
            boxes_of[node["id"]].append(box)
    for box in boxes.values():
        direct = dict.fromkeys(other for node in box.nodes for name in node["inputs"] for other in boxes_of[name])
        box.inputs = [
            other for other in direct if other is not box and (not box.source or other.source in (None, box.source))
        ]
    for box in boxes.values():
        implied = _beyond(box)
        box.inputs = [other for other in box.inputs if other not in implied]
    return list(boxes.values())


def _ends(names: list[str]) -> list[str]:
    """The first and the last. A glob for them all would match files that were never read."""
    return sorted(names) if len(names) < 3 else [min(names), f"to {max(names)}"]


def _beyond(box: Box) -> set[Box]:
    found: set[Box] = set()
    level = set(box.inputs)
    while level := {further for near in level for further in near.inputs} - found:
        found |= level
    return found
