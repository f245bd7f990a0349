"""The card page's bar charts."""

from tokenloom.lineage import histograms
from tokenloom.lineage.answers import Lengths, Share, Signal
from tokenloom.lineage.shapes import Shape, fitted, fluid_svg, rect, svg, text
from tokenloom.wording import counted, short_count

_SIGNAL_WIDTH, _SIGNAL_HEIGHT = 260, 70


def mixture_chart(shares: list[Share]) -> Shape:
    """For each source, the tokens asked for above the tokens reached. It is as wide as the page."""
    most = max(1, *(max(share["tokens"], share["asked_tokens"] or 0) for share in shares))
    shapes = []
    top = 0
    for share in shares:
        shapes.append(text(0, top + 14, fitted(share["name"], 40), "start"))
        top += 20
        missing = (share["asked_tokens"] or 0) - share["tokens"]
        for kind, tokens in (("asked", share["asked_tokens"]), ("reached", share["tokens"])):
            if tokens is not None:
                short = kind == "reached" and missing > 0
                title = f"{share['name']}: {counted(tokens, 'token')} {kind}"
                width = 55 * tokens / most
                label = f"{short_count(tokens)} {kind}" + f", {short_count(max(0, missing))} short" * short
                shapes.append(rect(0, top, _share(width), 15, kind, title))
                shapes.append(text(_share(width + 1), top + 12, label, "start", "short" if short else "faint"))
                top += 17
        top += 6
    return fluid_svg("Tokens asked for and reached, by source", top, shapes)


def lengths_chart(lengths: Lengths) -> Shape:
    bins, shapes = lengths["histogram"], []
    most = max((each["documents"] for each in bins), default=1)
    for number, each in enumerate(bins):
        top = 19 * number
        width = 55 * each["documents"] / most
        title = f"{each['from']:,} to {each['to']:,} tokens: {counted(each['documents'], 'document')}"
        shapes.append(
            text(_share(30), top + 13, f"{_edge_label(each['from'])} to {_edge_label(each['to'])}", "end", "faint")
        )
        shapes.append(rect(_share(31), top + 1, _share(width), 16, "reached", title))
        shapes.append(text(_share(32 + width), top + 13, short_count(each["documents"]), "start"))
    return fluid_svg("Training documents by length", 19 * len(bins), shapes)


def signal_chart(signal: Signal) -> Shape:
    """A signal's histogram. The labels stand at the ends of the even bins, and tails lie beyond, in another colour."""
    bins, shapes = signal["histogram"], []
    most = max(each["documents"] for each in bins)
    step = _SIGNAL_WIDTH / len(bins)
    for number, each in enumerate(bins):
        height = max(2, _SIGNAL_HEIGHT * each["documents"] / most) if each["documents"] else 0
        title = f"{histograms.label(each)}: {counted(each['documents'], 'document')}"
        kind = "tail" if "tail" in each else "reached"
        shapes.append(rect(5 + number * step, _SIGNAL_HEIGHT + 4 - height, step - 1, height, kind, title))
    for place in histograms.marks(bins, signal["thresholds"]):
        x = round(4.5 + place * step, 1)
        shapes.append(Shape("line", {"class": "threshold", "x1": x, "x2": x, "y1": 0, "y2": _SIGNAL_HEIGHT + 8}))
    even = [number for number, each in enumerate(bins) if "tail" not in each]
    left, right = 5 + even[0] * step, 5 + (even[-1] + 1) * step
    shapes.append(Shape("line", {"class": "edge", "x1": round(left), "x2": round(right), "y1": 75, "y2": 75}))
    if len(even) == 1:
        shapes.append(text((left + right) / 2, 91, fitted(histograms.label(bins[even[0]]), 18), "middle", "faint"))
    else:
        for at, key, x, anchor in ((even[0], "from", left, "start"), (even[-1], "to", right, "end")):
            words = bins[at]["value"] if "value" in bins[at] else histograms.number(bins[at][key])
            shapes.append(text(x, 91, fitted(words, 18), anchor, "faint"))
    return svg(f"Documents by {signal['name']}", _SIGNAL_WIDTH + 10, 96, shapes)


def _edge_label(tokens: int) -> str:
    return f"{tokens:,}" if tokens < 10_000 else short_count(tokens)


def _share(percent: float) -> str:
    return f"{percent:.2f}%"
