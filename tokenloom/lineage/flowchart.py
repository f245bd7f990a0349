"""The card page's lineage graph: what the sources share, then a lane for each source, then the steps to the version.

Lanes wrap into bands, so the graph is as wide with fifty sources as with three. A rail down the left margin feeds the
bands, and one down the right gathers them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tokenloom.lineage.outline import Box, upstream_of
from tokenloom.lineage.shapes import Shape, fitted, rect, svg, text

_LANE, _MARGIN, _PADDING, _GAP = 272, 12, 6, 24
_WIDEST_BOX, _LINE, _LETTER = 220, 16, 6.6

_Point = tuple[float, float]
_Edge = tuple[Box | None, Box]  # None is the rail


class _Part(NamedTuple):
    shapes: list[Shape]
    bottom: float
    starts: dict[Box, _Point]  # where each box that hangs from the rail does so
    ends: dict[Box, _Point]  # the lower side of each box that nothing here uses


def graph_chart(boxes: list[Box], most_lanes: int) -> Shape:
    sources = list(dict.fromkeys(box.source for box in boxes if box.source))
    shared = upstream_of(box for box in boxes if box.source)
    abreast = max(1, min(most_lanes, len(sources)))
    width = abreast * (_LANE + _MARGIN) + _MARGIN
    first = _part([box for box in boxes if not box.source and box in shared], 0, 1, width)
    shapes, top = list(first.shapes), first.bottom + _GAP / 2
    feeds, gathers = {top: [x for x, _ in first.ends.values()]}, dict[float, list[float]]()
    shapes += [_line([end, (end[0], top)], left_out=box.left_out) for box, end in first.ends.items()]
    for start in range(0, len(sources), abreast):
        lefts = {name: _MARGIN + at * (_LANE + _MARGIN) for at, name in enumerate(sources[start : start + abreast])}
        lanes = {left: _lane(boxes, name, left, top + _GAP) for name, left in lefts.items()}
        bottom = max(lane.bottom for lane in lanes.values()) + _GAP / 2
        for left, lane in lanes.items():
            middle = left + _LANE / 2
            shapes += [*lane.shapes, _line([(middle, top), (middle, top + _GAP)], arrow=True)]
            shapes.append(_line([(middle, lane.bottom), (middle, bottom)]))
            feeds.setdefault(top, []).append(middle)
            gathers.setdefault(bottom, []).append(middle)
        top = bottom + _GAP
    top -= _GAP * bool(sources)
    last = _part([box for box in boxes if not box.source and box not in shared], 0, top + _GAP, width, rail=top)
    gathers.setdefault(top, []).extend(x for x, _ in last.starts.values())
    shapes += [*_rail(feeds, _MARGIN / 3), *_rail(gathers, width - _MARGIN / 3), *last.shapes]
    return svg("Lineage", width, last.bottom + 1, shapes)


def _rail(branches: dict[float, list[float]], margin: float) -> list[Shape]:
    """A level line at each height, through the places that it serves. Several are joined in the margin."""
    if len(branches) > 1:
        branches = {y: [*places, margin] for y, places in branches.items()}
    lines = [_line([(min(places), y), (max(places), y)]) for y, places in branches.items() if places]
    return [*lines, _line([(margin, min(branches)), (margin, max(branches))])]


def _lane(boxes: list[Box], source: str, left: float, top: float) -> _Part:
    own = _part([box for box in boxes if box.source == source], left, top + 28, _LANE)
    bottom = own.bottom + 2 * _PADDING
    frame = f"M{left} {top}h{_LANE}V{bottom}h{-_LANE}z"
    name = text(left + _LANE / 2, top + 19, fitted(source, 30), "middle", "name")
    return own._replace(shapes=[Shape("path", {"class": "lane", "d": frame}), name, *own.shapes], bottom=bottom)


def _part(boxes: list[Box], left: float, top: float, width: float, rail: float | None = None) -> _Part:
    """Some boxes in rows, each just above its first user. With a `rail`, those that use other boxes hang from it."""
    edges: list[_Edge] = [(earlier, box) for box in boxes for earlier in box.inputs if earlier in boxes]
    edges += [(None, box) for box in boxes if rail is not None and any(each.source for each in box.inputs)]
    rows = _rows(boxes, edges)
    shapes: list[Shape] = []
    spans: dict[Box | _Edge, list[_Point]] = {}  # where a box lies, and where an edge passes rows
    for row in rows:
        share = (width - _PADDING) / len(row)
        size = min(_WIDEST_BOX, share - _PADDING)
        height = 12 + _LINE * max(len(_lines(each)) for each in row if isinstance(each, Box))
        for number, each in enumerate(row):
            middle = left + width / 2 + (number - (len(row) - 1) / 2) * (size + _PADDING)
            spans.setdefault(each, []).extend([(middle, top), (middle, top + height)])
            if isinstance(each, Box):
                shapes.append(_box(each, middle, top, size, height))
        top += height + _GAP
    starts = {}
    for earlier, later in edges:
        points = [*spans.get((earlier, later), []), spans[later][0]]
        if earlier:
            shapes.append(_line([spans[earlier][1], *points], arrow=True, left_out=earlier.left_out))
        else:
            starts[later] = points[0][0], rail or 0
            shapes.append(_line([starts[later], *points], arrow=True))
    used = {earlier for earlier, _ in edges}
    return _Part(shapes, top - _GAP, starts, {box: spans[box][1] for box in boxes if box not in used})


def _rows(boxes: list[Box], edges: list[_Edge]) -> list[list[Box | _Edge]]:
    """An edge has a place in each row that it passes, so that it runs behind no box."""
    heights: dict[Box, int] = {}
    for box in sorted(boxes, key=lambda box: -box.depth):
        heights[box] = max((heights[later] + 1 for earlier, later in edges if earlier is box), default=0)
    count = max(heights.values(), default=-1) + 1
    rows: list[list[Box | _Edge]] = [[box for box in boxes if heights[box] == height] for height in range(count)]
    for earlier, later in edges:
        for height in range(heights[later] + 1, heights[earlier] if earlier else count):
            rows[height].append((earlier, later))
    return rows[::-1]


def _lines(box: Box) -> list[str]:
    return [box.name, *box.details][:4]


def _box(box: Box, middle: float, top: float, width: float, height: float) -> Shape:
    lines = _lines(box)
    first = top + height / 2 + 12 - _LINE * len(lines) / 2
    texts = [
        text(middle, first + _LINE * number, fitted(line, int(width / _LETTER)), "middle", "faint" if number else "")
        for number, line in enumerate(lines)
    ]
    kind = "left-out" if box.left_out else box.kind if box.kind in ("file", "version") else "step"
    frame = rect(middle - width / 2, top, width, height, kind, ", ".join([box.title, *box.details]), radius=7)
    return Shape("g", {}, children=[frame, *texts])


def _line(points: Sequence[_Point], *, arrow: bool = False, left_out: bool = False) -> Shape:
    path = "M" + "L".join(f"{x:.0f} {y:.0f}" for x, y in points[: -1 if arrow else None])
    if arrow:
        (x0, y0), (x1, y1) = points[-2:]
        path += f"C{x0:.0f} {y0 + 12:.0f} {x1:.0f} {y1 - 20:.0f} {x1:.0f} {y1:.0f}m-4 -6l4 6l4 -6"
    return Shape("path", {"class": "edge dashed" if left_out else "edge", "d": path})
