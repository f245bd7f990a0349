"""What the terminal, Markdown and HTML forms of a card all say, as plain text for each to escape."""

from collections.abc import Mapping
from typing import Any

from tokenloom.lineage.answers import Card, Sample
from tokenloom.wording import visible

Table = tuple[list[str], list[list[str]]]  # a header and rows


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
    reasons = list(card["dropped"])
    return ["source", *reasons], [
        [source["name"], *(f"{source['dropped'].get(reason, 0):,}" for reason in reasons)]
        for source in card["sources"]
        if any(source["dropped"].values())
    ]


def lengths_table(card: Card) -> Table:
    quantiles = card["lengths"]["quantiles"]
    return [*quantiles, "mean"], [[*(f"{value:,}" for value in quantiles.values()), f"{card['lengths']['mean']:,.1f}"]]


def facts(card: Card) -> list[tuple[str, str]]:
    duplicates = card["duplicates"]
    copies = f"{duplicates['copies']:,} in train, beside {counted(duplicates['distinct'], 'distinct text')}"
    return [
        *build_facts(card),
        ("created", card["created"][:16].replace("T", " ") + " UTC"),
        ("duplicates", f"{copies}; {duplicates['dropped']:,} dropped"),
    ]


def build_facts(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Those that a build's summary holds too."""
    tokenizer = summary["tokenizer"]
    revision = f" at {tokenizer['revision']}" if tokenizer["revision"] else ""
    found = [
        ("tokenizer", f"{tokenizer['name']}{revision} ({tokenizer['vocab_size']:,} ids, {summary['dtype']})"),
        ("fingerprint", summary["fingerprint"]),
    ]
    for source in summary["sources"]:
        if source["reason"]:
            found.append((source["used_as"].replace("_", "-"), f"{source['name']}: {source['reason']}"))
        if len(source["parts"]) > 1:
            parts = ", ".join(f"{part['tokens']:,} from {part['config']}" for part in source["parts"])
            found.append(("configs", f"{source['name']}: {parts}"))
        found += [("passed over", error) for error in source["errors"]]
    return found + ([("skipped rows", summary["skipped_rows"])] if summary["skipped_rows"] else [])


def caption(sample: Sample) -> str:
    place = f"line {sample['line']:,}" if sample["line"] else f"row {sample['row']:,}"
    return f"{sample['source']}: {sample['file']} {place}, {counted(sample['length'], 'token')}"


def excerpt(sample: Sample) -> str:
    return visible(sample["text"]) + ("…" if sample["characters"] > len(sample["text"]) else "")


def _number(value: float | None, form: str, absent: str = "-") -> str:
    return absent if value is None else format(value, form)
