"""SVG elements, which the card page's template writes and its style sheet colours."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Shape(NamedTuple):
    tag: str
    attributes: Mapping[str, object]
    text: str = ""
    children: Sequence["Shape"] = ()


def fitted(text: str, most: int) -> str:
    return text if len(text) <= most else "…" + text[1 - most :]


def _rounded(**places: float | str) -> dict[str, float | str]:
    return {name: value if isinstance(value, str) else round(value, 1) for name, value in places.items()}


def rect(x: float | str, y: float, width: float | str, height: float, kind: str, title: str, radius: int = 2) -> Shape:
    place = _rounded(x=x, y=y, width=width, height=height)
    return Shape("rect", {"class": kind, **place, "rx": radius}, children=[Shape("title", {}, title)])


def text(x: float | str, y: float, words: str, anchor: str, kind: str = "") -> Shape:
    return Shape("text", {"class": kind, **_rounded(x=x, y=y), "text-anchor": anchor}, words)


def fluid_svg(label: str, height: float, shapes: list[Shape]) -> Shape:
    """As wide as the page, for shapes that are placed in percent."""
    return Shape("svg", {"role": "img", "aria-label": label, "width": "100%", "height": height}, children=shapes)


def svg(label: str, width: float, height: float, shapes: list[Shape]) -> Shape:
    size = {"viewBox": f"0 0 {width} {height}", "width": width, "style": f"min-width:{width * 0.8:.0f}px"}
    return Shape("svg", {"role": "img", "aria-label": label, **size}, children=shapes)
