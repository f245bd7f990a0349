"""A lineage graph made small enough to read: one box for all of a source's files, and one for each step's pieces."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tokenloom.lineage.answers import Graph, Node
from tokenloom.wording import counted, short_count

LEFT_OUT = "not trained on"
_AMOUNTS = ("train_tokens", "validation_tokens", "tokens", "rows", "dropped_over_cap")


@dataclass(eq=False)
class Box:
    number: int
    kind: str
    source: str | None
    used_as: str | None  # benchmark or fresh_from, for an input that only says what to leave out
    again: bool  # it is the step's second pass over the same pieces
    nodes: list[Node] = field(default_factory=list)
    inputs: list["Box"] = field(default_factory=list)

    @property
    def left_out(self) -> bool:
        return self.used_as is not None

    @property
    def counts(self) -> dict[str, int]:
        """Added up over its pieces. Each kind of measure goes over the same documents, which count once."""
        by_kind: dict[str | None, Counter[str]] = defaultdict(Counter)
        for node in self.nodes:
            by_kind[node["params"].get("kind")].update(node["counts"])
        counts = {name: max(each[name] for each in by_kind.values()) for own in by_kind.values() for name in own}
        if self.kind == "cap":  # it sees only the pieces that the cap reaches, so its other sums are not the source's
            return {"dropped_over_cap": counts.get("dropped_over_cap", 0)}
        return counts

    @cached_property
    def depth(self) -> int:
        """How many boxes lie before it."""
        return max((each.depth + 1 for each in self.inputs), default=0)

    @property
    def step(self) -> str:
        return self.kind + " again" * self.again

    @property
    def name(self) -> str:
        count = len(self.nodes)
        if self.kind == "version":
            return self.nodes[0]["id"] if count == 1 else counted(count, "version")
        if self.kind == "file":
            return counted(count, f"{self.used_as} file" if self.left_out else "file")
        return self.step + (f" ×{count:,}" if count > 1 else "")

    @property
    def title(self) -> str:
        return f"{self.source}: {self.name}" if self.source else self.name

    @property
    def details(self) -> list[str]:
        params, counts = self.nodes[0]["params"], self.counts
        revisions = {f"revision {n['params']['revision'][:12]}" for n in self.nodes if n["params"].get("revision")}
        if self.kind == "file":
            return [*_ends([node["id"] for node in self.nodes]), *([] if self.left_out else sorted(revisions))]
        if self.used_as:
            return [", ".join(dict.fromkeys(n["params"].get("name", self.used_as) for n in self.nodes)), LEFT_OUT]
        if self.kind == "tokenizer":
            return [params["name"], *revisions] if params else []
        if self.kind == "take" and params:
            return [
                f"{short_count(params['tokens'])} tokens {'of the best' if params['seed'] is None else 'at random'}"
            ]
        known = [key for key in _AMOUNTS if key in counts]
        shown = [key for key in known[:2] if counts[key]] or known  # a validation-only source has no training tokens
        return [f"{short_count(counts[key])} {key.replace('_', ' ')}" for key in shown[:1]]


class _Key(NamedTuple):
    kind: str
    source: str | None
    used_as: str | None
    again: bool = False


def outline(graph: Graph) -> list[Box]:
    """The version's box first. An edge that a longer path implies is left out.

    What several sources share is in a box of each, so that no source hangs from another's files.
    """
    boxes: dict[_Key, Box] = {}
    boxes_of = defaultdict(list)
    for node, key in _keyed(graph["nodes"]):
        box = boxes.setdefault(key, Box(len(boxes), *key))
        box.nodes.append(node)
        boxes_of[node["id"]].append(box)
    for box in boxes.values():
        direct = dict.fromkeys(other for node in box.nodes for name in node["inputs"] for other in boxes_of[name])
        box.inputs = [other for other in direct if _feeds(other, box)]
    for box in boxes.values():
        implied = upstream_of(box.inputs)
        box.inputs = [other for other in box.inputs if other not in implied]
    return list(boxes.values())


def _keyed(nodes: list[Node]) -> Iterator[tuple[Node, _Key]]:
    """Each node, with each box that it belongs in."""
    kinds = {node["id"]: node["kind"] for node in nodes}
    made_from = {node["id"]: {kinds.get(name) for name in node["inputs"]} - {node["kind"]} for node in nodes}
    items = {name for node in nodes if node["params"].get("used_as") == "benchmark" for name in node["inputs"]}
    for node in nodes:
        kind, used_as = node["kind"], node["params"].get("used_as")
        # Holdout runs again after take. In one box, the two passes would be a circle, and count each piece twice.
        again = any(kind in made_from.get(name, ()) for name in node["inputs"])
        for source in node["sources"]:
            yield node, _Key(kind, source, None, again)
        if node["id"] in items:
            yield node, _Key(kind, None, "benchmark")
        elif not node["sources"]:
            yield node, _Key(kind, None, used_as, again)


def _feeds(earlier: Box, box: Box) -> bool:
    """Whether an edge between their nodes is one between the boxes, given that a node may be in several."""
    if earlier.kind == "file" and earlier.used_as != "score":
        return (earlier.source, earlier.used_as) == (box.source, box.used_as)
    return earlier is not box and (not box.source or earlier.source in (None, box.source))


def _ends(names: list[str]) -> list[str]:
    """The first and the last. A glob for them all would match files that were never read."""
    return sorted(names) if len(names) < 3 else [min(names), f"to {max(names)}"]


def upstream_of(boxes: Iterable[Box]) -> set[Box]:
    """The inputs of these boxes, their inputs, and so on."""
    found: set[Box] = set()
    level = set(boxes)
    while level := {further for near in level for further in near.inputs} - found:
        found |= level
    return found
