"""The `lineage` command."""

import json
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from tokenloom import lineage as queries
from tokenloom.cli.options import Json, StoreOption
from tokenloom.cli.output import print_json, print_table, say
from tokenloom.errors import UsageError
from tokenloom.wording import one_line, short_bytes

if TYPE_CHECKING:
    from tokenloom.lineage.answers import Dependents, Node, Run
    from tokenloom.lineage.outline import Box

_LISTED = 5  # of a box's files or artifacts


class Format(StrEnum):
    TREE = "tree"
    MERMAID = "mermaid"
    OPENLINEAGE = "openlineage"


def lineage(
    ref: Annotated[
        str,
        typer.Argument(
            metavar="REF",
            help="A version. With --downstream, also an artifact, file, folder, tokenizer or hub data set.",
        ),
    ],
    downstream: Annotated[bool, typer.Option("--downstream", help="List the versions that depend on it.")] = False,
    form: Annotated[Format, typer.Option("--format", help="openlineage prints one run event a line.")] = Format.TREE,
    everything: Annotated[bool, typer.Option("--all", help="List every file and artifact in the tree.")] = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Show what a version was made from, or what depends on an input."""
    from tokenloom.lineage.notations import mermaid, run_events
    from tokenloom.lineage.outline import outline
    from tokenloom.storage.store import Store

    if as_json and form is not Format.TREE:
        raise UsageError(f"give --json or --format {form}, not both")
    if downstream and form is Format.OPENLINEAGE:
        raise UsageError("OpenLineage events describe how one version was made: leave out --downstream")
    if downstream:
        dependents = queries.downstream(ref, store=store)
        return print_json(dependents) if as_json else _print_dependents(dependents, form)
    graph = queries.upstream(ref, store=store)
    if as_json:
        return print_json(graph)
    if form is Format.MERMAID:
        return say(mermaid(graph))
    if form is Format.OPENLINEAGE:
        return say("\n".join(map(json.dumps, run_events(graph, Store.open(store).files.describe()))))
    lines = list(_tree(outline(graph)[0], set(), None if everything else _LISTED))
    for report in (node for node in graph["nodes"] if node["kind"] == "evaluate"):
        student, overall = report["params"]["models"]["student"]["name"], report["params"]["overall"]
        lines.append(f"{report['id']}: {student} has a loss of {overall['student']['loss']:.4f}")
    return say("\n".join(map(one_line, lines)))


def _print_dependents(dependents: "Dependents", form: Format) -> None:
    from tokenloom.lineage.notations import dependents_mermaid, way_of

    if form is Format.MERMAID:
        say(dependents_mermaid(dependents))
    elif dependents["versions"]:
        print_table(["version", "through"], [[each["ref"], way_of(each)] for each in dependents["versions"]])
    else:
        say(f"No version depends on {one_line(dependents['of'])}.")


def _tree(box: "Box", shown: set["Box"], most: int | None, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The lines of a box and its inputs. Runs and libraries are given where they differ from those `above`."""
    from tokenloom.lineage.outline import LEFT_OUT

    title = box.title + f" ({LEFT_OUT})" * box.left_out
    if box in shown:
        yield f"{title} (see above)"
        return
    shown.add(box)
    yield title
    makers = _makers(box)
    for line in [*_facts(box, most), *(line for line in makers if line not in above)]:
        yield ("│  " if box.inputs else "   ") + line
    for earlier in box.inputs:
        first, rest = ("└─ ", "   ") if earlier is box.inputs[-1] else ("├─ ", "│  ")
        for number, line in enumerate(_tree(earlier, shown, most, makers)):
            yield (rest if number else first) + line


def _facts(box: "Box", most: int | None) -> Iterator[str]:
    if box.title != box.nodes[0]["id"]:
        yield from map(_entry, box.nodes[:most])
    if most and len(box.nodes) > most:
        yield f"and {len(box.nodes) - most:,} more (--all lists them)"
    if counts := [f"{count:,} {name.replace('_', ' ')}" for name, count in box.counts.items() if count]:
        yield ", ".join(counts)
    if box.kind != "file" and (params := " ".join(_params(box))):
        yield params


def _params(box: "Box") -> Iterator[str]:
    """The parameters that a box's nodes share, and plain ones with two values, such as `order=shuffle|concat`."""
    for key, first in box.nodes[0]["params"].items():
        values = dict.fromkeys(_value(node["params"].get(key)) for node in box.nodes)
        if first not in (None, [], {}) and len(values) <= (2 if isinstance(first, str | int) else 1):
            yield f"{key}={'|'.join(values)}"


def _entry(node: "Node") -> str:
    params = node["params"]
    if node["kind"] == "file":
        pins = [f"{key} {params[key]}" for key in ("revision", "etag") if params.get(key)]
        return "  ".join([node["id"], *([short_bytes(params["size"])] if params.get("size") else []), *pins])
    return node["id"] + (" (removed)" if params.get("removed", not node["created"]) else "")


def _makers(box: "Box") -> tuple[str, ...]:
    runs = Counter(_run(node["run"]) for node in box.nodes if node["run"])
    libraries = {", ".join(map(" ".join, node["libraries"].items())) for node in box.nodes if node["libraries"]}
    more = [f"and {len(runs) - _LISTED:,} more runs (--json lists them)"] if len(runs) > _LISTED else []
    return (*(run for run, _ in runs.most_common(_LISTED)), *more, *sorted(libraries))


def _run(run: "Run") -> str:
    flow_run = run["flow_run"]
    name = f"flow run {flow_run['name']} ({flow_run['id']})" if flow_run else f"run {run['id'][:12]}"
    return f"{name} on {run['host']}, {run['started'][:16].replace('T', ' ')} UTC" if "host" in run else name


def _value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
