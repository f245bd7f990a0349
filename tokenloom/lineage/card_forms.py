"""A data card as Markdown and as a page. Its tables and facts are plain text, which the terminal prints too."""

import json
import re
from importlib.resources import files

from tokenloom.lineage import drawings
from tokenloom.lineage.answers import Card, Graph, Sample, Signal, Summary
from tokenloom.lineage.notations import sources_mermaid
from tokenloom.lineage.outline import outline
from tokenloom.wording import counted, one_line, short_count, visible

Table = tuple[list[str], list[list[str]]]  # a header and rows
_INPUTS = ("file", "version")
_LISTED_FILES = 100
_BARS = "\u00b7\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)|@(?=\S*\.)")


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
    funnel, sources = card["funnel"], card["sources"] if len(card["sources"]) > 1 else []
    rows = [["rows read", *[""] * (len(sources) + 1), f"{funnel['rows']:,}", "100.0%"]]
    for stage in funnel["stages"]:
        counts = [*(source["dropped"].get(stage["reason"], 0) for source in sources), stage["dropped"], stage["left"]]
        rows.append([stage["reason"], *(f"{count:,}" for count in counts), f"{stage['left'] / funnel['rows']:.1%}"])
    rows.append(["documents kept", *[""] * (len(sources) + 1), f"{funnel['documents']:,}", ""])
    return ["reason", *(source["name"] for source in sources), "dropped", "left", "share"], rows


def signals_table(card: Card) -> Table:
    """Each histogram as a line of bars, in which a threshold is a stroke."""
    rows = []
    for signal in card["signals"]:
        bins, limits = signal["histogram"], signal["thresholds"]
        if "value" in bins[0]:
            edges, shape = ["", ""], ", ".join(f"{each['value'][:20]} {each['documents']:,}" for each in bins[:5])
        else:
            most, edges = max(each["documents"] for each in bins), [f"{bins[0]['from']:.4g}", f"{bins[-1]['to']:.4g}"]
            shape = "".join("\u2506" * (b["from"] in limits) + _BARS[-(-8 * b["documents"] // most)] for b in bins)
        rows.append([f"{signal['source']}: {signal['name']}", edges[0], shape, edges[1], _thresholds(signal)])
    return ["signal", "from", "documents", "to", "thresholds"], rows


def _thresholds(signal: Signal) -> str:
    return ", ".join(f"{value:,g}" for value in signal["thresholds"])


def lengths_table(card: Card) -> Table:
    sources = [(each["name"], each["lengths"]) for each in card["mixture"] if each["tokens"]]
    rows = [
        [name, *(f"{value:,}" for value in lengths["quantiles"].values()), f"{lengths['mean']:,.1f}"]
        for name, lengths in [*sources, *[("all", card["lengths"])] * (len(sources) > 1)]
    ]
    return ["source", *card["lengths"]["quantiles"], "mean"], rows


def facts(card: Card) -> list[tuple[str, str]]:
    duplicates = card["duplicates"]
    copies = f"{duplicates['copies']:,} in train, beside {counted(duplicates['distinct'], 'distinct text')}"
    return [
        *build_facts(card),
        ("created", card["created"][:16].replace("T", " ") + " UTC"),
        ("duplicates", f"{copies}; {duplicates['dropped']:,} dropped"),
    ]


def build_facts(summary: Summary) -> list[tuple[str, str]]:
    """Those that a build's summary holds too."""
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
    place = f"line {sample['line']:,}" if sample["line"] else f"row {sample['row']:,}"
    return f"{sample['source']}: {sample['file']} {place}, {counted(sample['length'], 'token')}"


def excerpt(sample: Sample) -> str:
    return visible(sample["text"]) + ("…" if sample["characters"] > len(sample["text"]) else "")


def _number(value: float | None, form: str, absent: str = "-") -> str:
    return absent if value is None else format(value, form)


def card_markdown(card: Card) -> str:
    """What came from a user's files stands in code spans and fences, where nothing is markup."""
    blocks = [f"# {_escaped(card['ref'])}", "\n".join(f"- {name}: {_code(text)}" for name, text in facts(card))]
    blocks += ["## Mixture", _table(mixture_table(card))]
    blocks += ["## Dropped rows", _table(dropped_table(card)) if card["dropped"] else "None."]
    blocks += ["## Signals", _table(signals_table(card))] if card["signals"] else []
    bins = [[f"{b['from']:,} to {b['to']:,}", f"{b['documents']:,}"] for b in card["lengths"]["histogram"]]
    blocks += ["## Document lengths", _table(lengths_table(card)), _table((["tokens", "documents"], bins))]
    blocks += ["## Samples"] if card["samples"] else []
    for sample in card["samples"]:
        text = excerpt(sample)
        fence = _ticks(text, 3)
        blocks += [_code(caption(sample)), f"{fence}text\n{text}\n{fence}"]
    return "\n\n".join(blocks) + "\n"


def lineage_markdown(graph: Graph) -> str:
    """For Prefect's narrow column: a chart with one line for each source, and then their steps and files by name."""
    boxes = outline(graph)
    blocks = [f"```mermaid\n{sources_mermaid(boxes)}\n```"]
    for source in [*dict.fromkeys(box.source for box in boxes if box.source), None]:
        own = sorted((box for box in boxes if box.source == source), key=lambda box: box.depth)
        steps = [[box.kind, f"{len(box.nodes):,}", ", ".join(box.details)] for box in own if box.kind not in _INPUTS]
        names = [node["id"] for box in own if box.kind in _INPUTS for node in box.nodes if node["id"] != graph["ref"]]
        listed = [f"- {_code(name)}" for name in names[:_LISTED_FILES]]
        if len(names) > _LISTED_FILES:
            listed.append(
                f"- and {len(names) - _LISTED_FILES:,} more, which `tokenloom lineage {graph['ref']} --json` lists"
            )
        blocks += [
            f"## {_escaped(source or 'All sources')}",
            "\n".join(listed),
            _table((["step", "jobs", "result"], steps)),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(table: Table) -> str:
    header, rows = table
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(_escaped, line))} |" for line in lines)


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", one_line(text))


def _code(text: str) -> str:
    ticks = _ticks(text, 1)
    return f"{ticks} {one_line(text)} {ticks}"


def _ticks(text: str, least: int) -> str:
    """More backticks than the text has in a row, so that it cannot close its own span."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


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
    template = environment.from_string((files("tokenloom.lineage") / "card.html").read_text(encoding="utf-8"))
    return template.render(
        card=card,
        facts=facts(card),
        tables={"mixture": mixture_table(card), "dropped": dropped_table(card), "lengths": lengths_table(card)},
        charts={
            "mixture": drawings.mixture_chart(card["mixture"]),
            "lengths": drawings.lengths_chart(card["lengths"]),
            "lineage": drawings.graph_chart(graph),
        },
        signals=[(each, _thresholds(each), drawings.signal_chart(each)) for each in card["signals"]],
        boxes=sorted(outline(graph), key=lambda box: (not box.source, box.source or "", box.depth)),
        samples=[(caption(sample), excerpt(sample)) for sample in card["samples"]],
        recipe=json.dumps(card["recipe"], indent=2, ensure_ascii=False),
    )
