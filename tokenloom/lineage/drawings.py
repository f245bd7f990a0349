"""The card page's pictures, as SVG elements. The page's template writes them, and its style sheet colours them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tokenloom.lineage.answers import Graph, Lengths, Share, Signal
from tokenloom.lineage.outline import Box, outline
from tokenloom.wording import counted, short_count

_BOX_WIDTH, _BOX_HEIGHT, _GAP = 200, 56, 24


class Shape(NamedTuple):
    tag: str
    attributes: Mapping[str, object]
    text: str = ""
    children: Sequence["Shape"] = ()


def mixture_chart(shares: list[Share]) -> Shape:
    """For each source, the tokens asked for above the tokens reached. Like the next, it is as wide as the page."""
    most, shapes, top = max(1, *(max(share["tokens"], share["asked_tokens"] or 0) for share in shares)), [], 0
    for share in shares:
        shapes.append(_text(0, top + 14, _fitted(share["name"], 40), "start"))
        missing, top = (share["asked_tokens"] or 0) - share["tokens"], top + 20
        for kind, tokens in (("asked", share["asked_tokens"]), ("reached", share["tokens"])):
            if tokens is not None:
                short = kind == "reached" and missing > 0
                title, width = f"{share['name']}: {counted(tokens, 'token')} {kind}", 55 * tokens / most
                label = f"{short_count(tokens)} {kind}" + f", {short_count(max(0, missing))} short" * short
                shapes.append(_bar(0, top, _share(width), 15, kind, title))
                shapes.append(_text(_share(width + 1), top + 12, label, "start", "short" if short else "faint"))
                top += 17
        top += 6
    return _fluid_svg("Tokens asked for and reached, by source", top, shapes)


def lengths_chart(lengths: Lengths) -> Shape:
    bins, shapes = lengths["histogram"], []
    most = max((each["documents"] for each in bins), default=1)
    for number, each in enumerate(bins):
        top, width = 19 * number, 55 * each["documents"] / most
        title = f"{each['from']:,} to {each['to']:,} tokens: {counted(each['documents'], 'document')}"
        shapes.append(
            _text(_share(30), top + 13, f"{_edge_label(each['from'])} to {_edge_label(each['to'])}", "end", "faint")
        )
        shapes.append(_bar(_share(31), top + 1, _share(width), 16, "reached", title))
        shapes.append(_text(_share(32 + width), top + 13, short_count(each["documents"]), "start"))
    return _fluid_svg("Training documents by length", 19 * len(bins), shapes)


def signal_chart(signal: Signal) -> Shape:
    bins, shapes = signal["histogram"], []
    most, step = max(each["documents"] for each in bins), 260 / len(bins)
    for number, each in enumerate(bins):
        x, height = 5 + number * step, 70 * each["documents"] / most
        name = each["value"] if "value" in each else f"{each['from']:.4g} to {each['to']:.4g}"
        shapes.append(
            _bar(x, 74 - height, step - 1, height, "reached", f"{name}: {counted(each['documents'], 'document')}")
        )
        if each.get("from") in signal["thresholds"]:
            shapes.append(Shape("line", {"class": "threshold", "x1": round(x), "x2": round(x), "y1": 0, "y2": 78}))
    first, last = (
        each["value"] if "value" in each else f"{each[key]:.4g}" for each, key in ((bins[0], "from"), (bins[-1], "to"))
    )
    shapes += [_text(5, 91, _fitted(first, 18), "start", "faint"), _text(265, 91, _fitted(last, 18), "end", "faint")]
    return _svg(f"Documents by {signal['name']}", 270, 96, shapes)


def _edge_label(tokens: int) -> str:
    return f"{tokens:,}" if tokens < 10_000 else short_count(tokens)


def graph_chart(graph: Graph) -> Shape:
    """From the inputs at the top to the version at the bottom, with a column for each source."""
    boxes = outline(graph)
    users = defaultdict(list)
    for box in boxes:
        for earlier in box.inputs:
            users[earlier].append(box)

    @cache
    def depth(box: Box) -> int:
        return max((depth(user) + 1 for user in users[box]), default=0)

    sources = list(dict.fromkeys(box.source for box in boxes if box.source))
    deepest, taken, corners = max(map(depth, boxes)), set[tuple[float, int]](), {}
    for box in sorted(boxes, key=lambda box: (not box.source, not box.inputs)):
        column = sources.index(box.source) if box.source else max(0, len(sources) - 1) / 2
        while any(level == depth(box) and abs(column - other) < 1 for other, level in taken):
            column += 0.5
        taken.add((column, depth(box)))
        corners[box] = 1 + column * (_BOX_WIDTH + _GAP), 1 + (deepest - depth(box)) * (_BOX_HEIGHT + _GAP + 8)
    shapes = [_edge(corners[earlier], corners[box]) for box in boxes for earlier in box.inputs]
    shapes += [_box(box, *corners[box]) for box in boxes]
    width, height = (max(values) for values in zip(*corners.values(), strict=True))
    return _svg("Lineage", width + _BOX_WIDTH + 1, height + _BOX_HEIGHT + 1, shapes)


def _edge(earlier: tuple[float, float], later: tuple[float, float]) -> Shape:
    x0, y0, x1, y1 = earlier[0] + _BOX_WIDTH / 2, earlier[1] + _BOX_HEIGHT, later[0] + _BOX_WIDTH / 2, later[1]
    return Shape("path", {"class": "edge", "d": f"M{x0} {y0}C{x0} {y0 + 22} {x1} {y1 - 28} {x1} {y1}m-4 -6l4 6l4 -6"})


def _box(box: Box, x: float, y: float) -> Shape:
    lines = [box.title, *box.details]
    top = y + _BOX_HEIGHT / 2 + 12 - 8 * len(lines[:3])
    texts = [
        _text(x + _BOX_WIDTH / 2, top + 16 * number, _fitted(line, 26), "middle", "faint" if number else "")
        for number, line in enumerate(lines[:3])
    ]
    kind = box.kind if box.kind in ("file", "version") else "step"
    frame = Shape("rect", {"class": kind, "x": x, "y": y, "width": _BOX_WIDTH, "height": _BOX_HEIGHT, "rx": 7})
    return Shape("g", {}, children=[Shape("title", {}, ", ".join(lines)), frame, *texts])


def _fitted(text: str, most: int) -> str:
    return text if len(text) <= most else "…" + text[1 - most :]


def _share(percent: float) -> str:
    return f"{percent:.2f}%"


def _rounded(**places: float | str) -> dict[str, float | str]:
    return {name: value if isinstance(value, str) else round(value, 1) for name, value in places.items()}


def _bar(x: float | str, y: float, width: float | str, height: float, kind: str, title: str) -> Shape:
    place = _rounded(x=x, y=y, width=width, height=height)
    return Shape("rect", {"class": kind, **place, "rx": 2}, children=[Shape("title", {}, title)])


def _text(x: float | str, y: float, text: str, anchor: str, kind: str = "") -> Shape:
    return Shape("text", {"class": kind, **_rounded(x=x, y=y), "text-anchor": anchor}, text)


def _fluid_svg(label: str, height: float, shapes: list[Shape]) -> Shape:
    return Shape("svg", {"role": "img", "aria-label": label, "width": "100%", "height": height}, children=shapes)


def _svg(label: str, width: float, height: float, shapes: list[Shape]) -> Shape:
    size = {"viewBox": f"0 0 {width} {height}", "width": width, "style": f"min-width:{width * 0.8:.0f}px"}
    return Shape("svg", {"role": "img", "aria-label": label, **size}, children=shapes)
