"""A lineage graph as a Mermaid flowchart."""

import re

from tokenloom.lineage.answers import Dependents, Graph
from tokenloom.lineage.outline import outline
from tokenloom.wording import one_line

# A label may hold HTML, Markdown, icons and formulas, so all but plain words goes as entity codes.
_MARKUP = re.compile(r"[^\w ,./@×-]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|@(?=\S*\.)|(?<=direction) ")
_SHAPES = {"version": ("([", "])"), "file": ("[(", ")]")}


def mermaid(graph: Graph) -> str:
    """Without a Markdown fence. Its size follows the number of sources, not of files or pieces."""
    boxes = outline(graph)
    lines = [_node(box.number, box.kind, [box.title, *box.details]) for box in boxes]
    return _chart(lines + [f"n{earlier.number} --> n{box.number}" for box in boxes for earlier in box.inputs])


def dependents_mermaid(dependents: Dependents) -> str:
    versions = dependents["versions"]
    numbers = {version["ref"]: number for number, version in enumerate(versions, 1)}
    lines = [_node(0, "", [dependents["of"]]), *(_node(number, "version", [ref]) for ref, number in numbers.items())]
    for version in versions:
        earlier = numbers.get(version["through"].removeprefix("fresh_from "), 0)
        lines.append(f'n{earlier} -->|"{_escaped(version["through"])}"| n{numbers[version["ref"]]}')
    return _chart(lines)


def _chart(lines: list[str]) -> str:
    return "\n  ".join(["flowchart LR", *lines])


def _node(number: int, kind: str, label: list[str]) -> str:
    opening, closing = _SHAPES.get(kind, ("[", "]"))
    return f'n{number}{opening}"{"<br/>".join(map(_escaped, label))}"{closing}'


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda match: f"#{ord(match[0])};", one_line(text))
