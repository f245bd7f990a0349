"""The card page's pictures, as SVG elements. The page's template writes them, and its style sheet colours them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tokenloom.lineage.answers import Graph, Lengths, Share, Signal
from tokenloom.lineage.outline import Box, outline
from tokenloom.wording import counted, short_count

_WIDTH = 880
_BOX_WIDTH, _BOX_HEIGHT, _GAP = 200, 56, 24


class Shape(NamedTuple):
    tag: str
    attributes: Mapping[str, object]
    text: str = ""
    children: Sequence["Shape"] = ()


def mixture_chart(shares: list[Share]) -> Shape:
    """For each source, the tokens asked for above the tokens reached."""
    most = max(1, *(max(share["tokens"], share["asked_tokens"] or 0) for share in shares))
    shapes = []
    for number, share in enumerate(shares):
        top = number * 46
        shapes.append(_text(150, top + 22, _fitted(share["name"], 20), "end"))
        for y, kind, tokens in ((top + 2, "asked", share["asked_tokens"]), (top + 19, "reached", share["tokens"])):
            if tokens is not None:
                width = (_WIDTH - 340) * tokens / most
                shapes.append(_bar(160, y, width, 15, kind, f"{share['name']}: {counted(tokens, 'token')} {kind}"))
                missing = (share["asked_tokens"] or 0) - tokens
                label = f"{short_count(tokens)} {kind}" + (f", {short_count(missing)} short" if missing > 0 else "")
                shapes.append(_text(166 + width, y + 12, label, "start", "short" if missing > 0 else "faint"))
    return _svg("Tokens asked for and reached, by source", _WIDTH, 46 * len(shares), shapes)


def lengths_chart(lengths: Lengths) -> Shape:
    bins = lengths["histogram"]
    most, step = max((each["documents"] for each in bins), default=1), min(110, (_WIDTH - 60) / max(1, len(bins)))
    left, shapes = (_WIDTH - step * len(bins)) / 2, []
    for number, each in enumerate(bins):
        x, height = left + number * step, 140 * each["documents"] / most
        title = f"{each['from']:,} to {each['to']:,} tokens: {counted(each['documents'], 'document')}"
        shapes.append(_bar(x + 1, 160 - height, step - 2, height, "reached", title))
        shapes.append(_text(x + step / 2, 155 - height, short_count(each["documents"]), "middle"))
        shapes.append(_text(x, 177, _edge_label(each["from"]), "middle", "faint"))
    shapes += [_text(_WIDTH - left, 177, _edge_label(each["to"] + 1), "middle", "faint") for each in bins[-1:]]
    shapes.append(_text(_WIDTH / 2, 197, "tokens in a document", "middle", "faint"))
    return _svg("Training documents by length", _WIDTH, 204, shapes)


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


def _bar(x: float, y: float, width: float, height: float, kind: str, title: str) -> Shape:
    place = {"x": round(x, 1), "y": round(y, 1), "width": round(width, 1), "height": round(height, 1)}
    return Shape("rect", {"class": kind, **place, "rx": 2}, children=[Shape("title", {}, title)])


def _text(x: float, y: float, text: str, anchor: str, kind: str = "") -> Shape:
    return Shape("text", {"class": kind, "x": round(x, 1), "y": round(y, 1), "text-anchor": anchor}, text)


def _svg(label: str, width: float, height: float, shapes: list[Shape]) -> Shape:
    size = {"viewBox": f"0 0 {width} {height}", "width": width, "style": f"min-width:{width * 0.7:.0f}px"}
    return Shape("svg", {"role": "img", "aria-label": label, **size}, children=shapes)
