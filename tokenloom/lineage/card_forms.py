"""A data card as Markdown and as a page. Its tables and facts are plain text, which the terminal prints too."""

import json
import re
from importlib.resources import files
from math import ceil, floor

from tokenloom.lineage import drawings, histograms, markdown
from tokenloom.lineage.answers import Card, Graph, Quote, Sample, Signal, Spread, Summary
from tokenloom.lineage.flowchart import graph_chart
from tokenloom.lineage.markdown import Table
from tokenloom.lineage.notations import sources_mermaid
from tokenloom.lineage.outline import Box, outline
from tokenloom.storage.layout import SourceSummary
from tokenloom.wording import counted, one_line, short_count, visible

_INPUTS = ("file", "version")
_LISTED_FILES = 100
_LISTED_VALUES = 5
_BARS = "\u00b7\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
_STROKE = "\u2506"
_LONGEST_WORD = 24


def mixture_table(card: Card) -> Table:
    header = [
        "source",
        "asked",
        "asked share",
        "train tokens",
        "share",
        "documents",
        "validation tokens",
        "bytes/token",
    ]
    rows = [
        [
            share["name"],
            _number(share["asked_tokens"], ",", "all" if source["used_as"] == "source" and share["tokens"] else "-"),
            _number(share["asked_share"], ".1%"),
            f"{share['tokens']:,}",
            f"{share['share']:.1%}",
            f"{source['documents']:,}",
            f"{source['validation']['tokens']:,}",
            _number(share["bytes_per_token"], ".2f"),
        ]
        for share, source in zip(card["mixture"], card["sources"], strict=True)
    ]
    train, held = card["splits"]["train"], card["splits"]["validation"]
    totals = [f"{train['tokens']:,}", "", f"{train['documents']:,}", f"{held['tokens']:,}"]
    return header, [*rows, ["total", "", "", *totals, _number(card["bytes_per_token"], ".2f")]]


def dropped_table(card: Card) -> Table:
    """The funnel, with a column for each source if there are several."""
    return _funnel_table(card, card["sources"] if len(card["sources"]) > 1 else [])


def _funnel_table(card: Card, sources: list[SourceSummary]) -> Table:
    funnel = card["funnel"]
    rows = [["rows read", *[""] * (len(sources) + 1), f"{funnel['rows']:,}", "100.0%"]]
    for stage in funnel["stages"]:
        counts = [*(source["dropped"].get(stage["reason"], 0) for source in sources), stage["dropped"], stage["left"]]
        rows.append([stage["reason"], *(f"{count:,}" for count in counts), f"{stage['left'] / funnel['rows']:.1%}"])
    rows.append(["documents kept", *[""] * (len(sources) + 1), f"{funnel['documents']:,}", ""])
    return ["reason", *(source["name"] for source in sources), "dropped", "left", "share"], rows


def _narrow_dropped_tables(card: Card) -> list[Table]:
    """The funnel, and then its sources in rows, where any number of them fit."""
    rows = [
        [stage["reason"], source["name"], f"{count:,}"]
        for stage in card["funnel"]["stages"]
        for source in card["sources"]
        if (count := source["dropped"].get(stage["reason"]))
    ]
    tables = [_funnel_table(card, [])]
    if len(card["sources"]) > 1:
        tables.append((["reason", "source", "dropped"], rows))
    return tables


def signals_table(card: Card) -> Table:
    rows = [
        [_signal_name(each), *_bars(each), _thresholds(each), histograms.tails(each["histogram"])]
        for each in card["signals"]
    ]
    return ["signal", "from", "documents", "to", "thresholds", "further out"], rows


def _signal_name(signal: Spread) -> str:
    return f"{signal['source']}: {signal['name']}" + " (a sample)" * signal["sampled"]


def _narrow_signals_table(card: Card) -> Table:
    rows = [
        [name + f", against {limits}" * bool(limits), f"{first} {bars} {last}".strip() + f", and {tails}" * bool(tails)]
        for name, first, bars, last, limits, tails in signals_table(card)[1]
    ]
    return ["signal", "documents"], rows


def _bars(signal: Signal) -> tuple[str, str, str]:
    """The even bins as a line of bars, between their ends. A threshold is a stroke, or two around its own bin."""
    bins = [each for each in signal["histogram"] if "tail" not in each]
    if "value" in bins[0]:
        listed = [f"{each['value'][:20]} {each['documents']:,}" for each in bins[:_LISTED_VALUES]]
        others = sum(each["documents"] for each in signal["histogram"][_LISTED_VALUES:])
        return "", ", ".join(listed) + f", and {others:,} others" * bool(others), ""
    most = max(each["documents"] for each in bins)
    strokes = {edge(place) for place in histograms.marks(bins, signal["thresholds"]) for edge in (floor, ceil)}
    bars = [*(_BARS[ceil(8 * each["documents"] / most)] for each in bins), ""]
    line = "".join(_STROKE * (number in strokes) + bar for number, bar in enumerate(bars))
    return histograms.number(bins[0]["from"]), line, histograms.number(bins[-1]["to"])


def _thresholds(signal: Signal) -> str:
    return " and ".join(f"{value:,.12g}" for value in signal["thresholds"])


def deciles_table(card: Card) -> Table:
    """Each signal's deciles, with those in use first. Any other whose deciles are all 0 is left out."""
    spreads: list[Spread] = [each for each in card["signals"] if each["deciles"]]
    spreads += [each for each in card["other_signals"] if any(each["deciles"])]
    rows = [[_signal_name(each), *map(histograms.number, each["deciles"])] for each in spreads]
    return ["signal", *(f"{percent}%" for percent in range(10, 100, 10))], rows


def threshold_quotes(card: Card) -> list[tuple[str, list[tuple[str, str]]]]:
    """For each threshold that has a quote: a title, and each quote's caption and text."""
    found = []
    for each in card["thresholds"]:
        sides = [("passed", each["passed"]), ("failed", each["failed"])]
        quotes = [
            (f"{side} at {exact_number(quote['value'])}: {_place(quote)}", excerpt(quote))
            for side, quote in sides
            if quote
        ]
        if quotes:
            title = f"{each['source']}: {each['signal']} against {exact_number(each['threshold'])} ({each['reason']})"
            found.append((title, quotes))
    return found


def exact_number(value: float) -> str:
    """A number with enough digits to tell it from a threshold beside it."""
    return f"{value:,.10g}"


def lengths_table(card: Card) -> Table:
    sources = [(each["name"], each["lengths"]) for each in card["mixture"] if each["tokens"]]
    if len(sources) > 1:
        sources.append(("all", card["lengths"]))
    rows = [
        [name, *(f"{value:,}" for value in lengths["quantiles"].values()), f"{lengths['mean']:,.1f}"]
        for name, lengths in sources
    ]
    return ["source", *card["lengths"]["quantiles"], "mean"], rows


def facts(card: Card) -> list[tuple[str, str]]:
    duplicates = card["duplicates"]
    copies = f"{duplicates['copies']:,} in train, beside {counted(duplicates['distinct'], 'distinct text')}"
    dropped = f"{duplicates['dropped']:,} exact and {duplicates['near_dropped']:,} near dropped"
    return [
        *build_facts(card),
        ("created", card["created"][:16].replace("T", " ") + " UTC"),
        ("duplicates", f"{dropped}; {copies}"),
    ]


def build_facts(summary: Summary) -> list[tuple[str, str]]:
    """The facts that a build's summary holds too, each as a name and a line of text."""
    tokenizer = summary["tokenizer"]
    revision = f" at {tokenizer['revision']}" if tokenizer["revision"] else ""
    found = [
        ("tokenizer", f"{tokenizer['name']}{revision} ({tokenizer['vocab_size']:,} ids, {summary['dtype']})"),
        ("fingerprint", summary["fingerprint"]),
    ]
    if test := summary["splits"].get("test"):
        found.append(("test split", f"{counted(test['tokens'], 'token')} in {counted(test['documents'], 'document')}"))
    for source in summary["sources"]:
        if "trained_tokens" in source and (tokens := source["tokens"]):
            share = (
                f"{source['trained_tokens']:,} of {counted(tokens, 'token')} ({source['trained_tokens'] / tokens:.1%})"
            )
            found.append(("trained on", f"{source['name']}: {share}"))
        for part, count in source.get("left_out", {}).items():
            found.append(("left out", f"{source['name']}: {part}, from {counted(count, 'conversation')}"))
        for edit in source.get("edits", []):
            changed = f"{counted(edit['documents'], 'document')}, by {-edit['characters']:+,} characters"
            found.append(("edited", f"{source['name']}: {edit['edit']} changed {changed}"))
        for score in source.get("scores", []):
            model = f"the model {score['sha256'][:12]}"
            if "accuracy" in score:
                model = f"like {score['examples']:,} examples, right on {score['accuracy']:.1%} of unseen texts"
            found.append(("score", f"{source['name']}: {score['name']} is {model}"))
        if (cut_off := source.get("cut_off")) is not None:
            found.append(("cut-off", f"{source['name']}: rank_by is {cut_off:.6g} or more, on every side"))
        if source["reason"]:
            found.append((source["used_as"].replace("_", "-"), f"{source['name']}: {source['reason']}"))
        if len(source["parts"]) > 1:
            parts = ", ".join(f"{part['tokens']:,} from {part['config']}" for part in source["parts"])
            found.append(("configs", f"{source['name']}: {parts}"))
        found += [("passed over", error) for error in source["errors"]]
    for each in summary["benchmarks"]:
        found.append(
            ("benchmark", f"{each['name']}: {counted(each['items'], 'item')}, {each['unchecked']:,} unchecked")
        )
    return found + ([("skipped rows", summary["skipped_rows"])] if summary["skipped_rows"] else [])


def caption(sample: Sample) -> str:
    return f"{sample['source']}: {_place(sample)}, {counted(sample['length'], 'token')}"


def _place(quoted: Sample | Quote) -> str:
    return f"{quoted['file']} " + (f"line {quoted['line']:,}" if quoted["line"] else f"row {quoted['row']:,}")


def excerpt(sample: Sample | Quote) -> str:
    if sample["text"] is None:
        return "(neither the store nor its file has the text any more)"
    return visible(sample["text"]) + ("…" if sample["characters"] > len(sample["text"]) else "")


def _number(value: float | None, form: str, absent: str = "-") -> str:
    return absent if value is None else format(value, form)


def card_markdown(card: Card) -> str:
    """The card as Markdown. What came from a user's files stands in code spans and fences, where nothing is markup."""
    blocks = [markdown.heading(1, card["ref"]), "\n".join(markdown.item(text, name) for name, text in facts(card))]
    blocks += ["## Mixture", markdown.table(mixture_table(card))]
    blocks += [
        "## Dropped rows",
        *(map(markdown.table, _narrow_dropped_tables(card)) if card["dropped"] else ["None."]),
    ]
    blocks += ["## Signals", markdown.table(_narrow_signals_table(card))] if card["signals"] else []
    deciles, thresholds = deciles_table(card), threshold_quotes(card)
    blocks += ["## Deciles", markdown.table(deciles)] if deciles[1] else []
    blocks += ["## At the thresholds"] if thresholds else []
    for title, quotes in thresholds:
        blocks.append(markdown.heading(3, title))
        blocks += [block for place, text in quotes for block in (markdown.code(place), markdown.fence(text))]
    bins = [[f"{b['from']:,} to {b['to']:,}", f"{b['documents']:,}"] for b in card["lengths"]["histogram"]]
    blocks += ["## Document lengths", *map(markdown.table, [lengths_table(card), (["tokens", "documents"], bins)])]
    blocks += ["## Samples"] if card["samples"] else []
    for sample in card["samples"]:
        blocks += [markdown.code(caption(sample)), markdown.fence(excerpt(sample))]
    return "\n\n".join(blocks) + "\n"


def lineage_markdown(graph: Graph) -> str:
    """For Prefect's narrow column: a chart with one line for each source, and then their steps and files by name."""
    boxes = outline(graph)
    blocks = [f"```mermaid\n{sources_mermaid(boxes)}\n```"]
    for source in [*dict.fromkeys(box.source for box in boxes if box.source), None]:
        own = sorted((box for box in boxes if box.source == source and not box.left_out), key=lambda box: box.depth)
        steps = [[box.step, f"{len(box.nodes):,}", ", ".join(box.details)] for box in own if box.kind not in _INPUTS]
        blocks += [markdown.heading(2, source or "All sources"), _listed(own, graph["ref"])]
        blocks.append(markdown.table((["step", "jobs", "result"], steps)))
    if left_out := [box for box in boxes if box.left_out]:
        blocks += ["## Not trained on", "Documents that match these were left out.", _listed(left_out, graph["ref"])]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _listed(boxes: list[Box], ref: str) -> str:
    """The files and earlier versions in these boxes."""
    inputs = [(node["id"], box) for box in boxes if box.kind in _INPUTS for node in box.nodes if node["id"] != ref]
    lines = [markdown.item(name, box.used_as or "") for name, box in inputs[:_LISTED_FILES]]
    if len(inputs) > _LISTED_FILES:
        lines.append(f"- and {len(inputs) - _LISTED_FILES:,} more, which `tokenloom lineage {ref} --json` lists")
    return "\n".join(lines)


def _unbroken(text: str) -> list[str]:
    """The parts between which a page may break a name: at its punctuation, or after more letters than a word has."""
    parts = re.split(r"(?<=[_:.])(?=[^\W\d_])", text)
    return [each for part in parts for each in re.split(rf"(\S{{{_LONGEST_WORD}}})", part) if each]


def card_page(card: Card, graph: Graph) -> str:
    """One HTML page that runs no script and fetches nothing. The template escapes every value."""
    import jinja2  # only now: a build's summary and the other forms need none

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"short_count": short_count, "visible": visible, "one_line": one_line}
    environment.filters |= {"counted": counted, "unbroken": _unbroken}
    boxes = outline(graph)
    template = environment.from_string((files("tokenloom.lineage") / "card.html").read_text(encoding="utf-8"))
    return template.render(
        card=card,
        facts=facts(card),
        tables={
            "mixture": mixture_table(card),
            "dropped": _narrow_dropped_tables(card),
            "deciles": deciles_table(card),
            "lengths": lengths_table(card),
        },
        charts={
            "mixture": drawings.mixture_chart(card["mixture"]),
            "lengths": drawings.lengths_chart(card["lengths"]),
            "lineage": graph_chart(boxes, most_lanes=3),
            "narrow_lineage": graph_chart(boxes, most_lanes=1),
        },
        signals=[
            (each, _thresholds(each), histograms.tails(each["histogram"]), drawings.signal_chart(each))
            for each in card["signals"]
        ],
        thresholds=threshold_quotes(card),
        samples=[(caption(sample), excerpt(sample)) for sample in card["samples"]],
        recipe=json.dumps(card["recipe"], indent=2, ensure_ascii=False),
    )
