"""A data card as Markdown. What came from a user's files stands in code spans and fences, where nothing is markup."""

import re

from tokenloom.lineage import wording
from tokenloom.lineage.answers import Card
from tokenloom.wording import one_line

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)|@(?=\S*\.)")


def card_markdown(card: Card) -> str:
    blocks = [f"# {_escaped(card['ref'])}", "\n".join(f"- {name}: {_code(text)}" for name, text in wording.facts(card))]
    blocks += ["## Mixture", _table(wording.mixture_table(card))]
    blocks += ["## Dropped rows", _table(wording.dropped_table(card)) if card["dropped"] else "None."]
    bins = [[f"{b['from']:,} to {b['to']:,}", f"{b['documents']:,}"] for b in card["lengths"]["histogram"]]
    blocks += ["## Document lengths", _table(wording.lengths_table(card)), _table((["tokens", "documents"], bins))]
    blocks += ["## Samples"] if card["samples"] else []
    for sample in card["samples"]:
        text = wording.excerpt(sample)
        fence = _ticks(text, 3)
        blocks += [_code(wording.caption(sample)), f"{fence}text\n{text}\n{fence}"]
    return "\n\n".join(blocks) + "\n"


def _table(table: wording.Table) -> str:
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
