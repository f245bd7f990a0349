"""A version's summary, as `build` prints it."""

from typing import Any

from tokenloom.cli.output import print_facts, print_table, say
from tokenloom.lineage.wording import build_facts


def print_summary(summary: dict[str, Any]) -> None:
    splits = summary["splits"]
    total = splits["train"]["tokens"]
    rows = [
        [
            source["name"],
            source["tokens"],
            f"{source['tokens'] / total:.1%}",
            source["documents"],
            source["validation"]["tokens"],
            ", ".join(f"{count:,} {reason}" for reason, count in source["dropped"].items() if count) or None,
        ]
        for source in summary["sources"]
    ]
    rows.append(["total", total, "", splits["train"]["documents"], splits["validation"]["tokens"], ""])
    print_table(["source", "train tokens", "share", "documents", "validation tokens", "dropped"], rows)
    say()
    print_facts(build_facts(summary))
