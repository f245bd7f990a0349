"""A data card as one HTML page that runs no script and fetches nothing."""

import json
from html import escape

from tokenloom.lineage import drawings, wording
from tokenloom.lineage.answers import Card, Graph
from tokenloom.wording import short_count, visible

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --faint: #5b6675; --line: #d5dbe3; --paper: #fff; --panel: #f4f6f9;
  --accent: #2f6fb5; --asked: #b9c4d2; --tint: #e3eefa; --input: #fdf3df; --warning: #b3420e }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e9f0; --faint: #9aa6b6; --line: #39424f; --paper: #14181e;
  --panel: #1e242d; --accent: #62a0e4; --asked: #536073; --tint: #1d3450; --input: #3a3120; --warning: #f0a070 } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 880px;
  margin: 2rem auto; padding: 0 1rem }
h1, dd, figcaption, pre { overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .8rem; padding-bottom: .3rem; border-bottom: 1px solid var(--line) }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(9rem, 1fr)); gap: .7rem }
.figures div, pre { background: var(--panel); border-radius: 7px; padding: .7rem .9rem }
.figures b { display: block; font-size: 1.5rem; color: var(--ink) }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1.2rem } dd { margin: 0 }
dt, th, figcaption, .figures { color: var(--faint) }
.wide { overflow-x: auto } svg { display: block; max-width: 100%; margin: 0 auto .6rem; font-size: 13px }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid var(--line); font-weight: normal }
th:first-child, td:first-child { text-align: left }
section:first-of-type tr:last-child td { font-weight: bold }
figure { margin: 1rem 0 } figcaption { font-size: 13px } pre { white-space: pre-wrap; margin: .2rem 0; font-size: 13px }
text { fill: var(--ink) } text.faint { fill: var(--faint); font-size: 12px }
text.short { fill: var(--warning); font-size: 12px }
.asked { fill: var(--asked) } .reached { fill: var(--accent) } .edge { fill: none; stroke: var(--faint) }
.step, .file { fill: var(--panel); stroke: var(--line) } .file { fill: var(--input) }
.version { fill: var(--tint); stroke: var(--accent) }
"""


def card_page(card: Card, graph: Graph) -> str:
    train, validation = card["splits"]["train"], card["splits"]["validation"]
    figures = {
        "training tokens": train["tokens"],
        "training documents": train["documents"],
        "validation tokens": validation["tokens"],
        "rows dropped": sum(card["dropped"].values()),
    }
    sections = {
        "Mixture": drawings.mixture_chart(card["mixture"]) + _table(wording.mixture_table(card)),
        "Dropped rows": _table(wording.dropped_table(card)) if card["dropped"] else _tag("p", "None."),
        "Document lengths": drawings.lengths_chart(card["lengths"]) + _table(wording.lengths_table(card)),
        "Lineage": drawings.graph_chart(graph),
        "Samples": "".join(
            f"<figure>{_tag('figcaption', wording.caption(sample))}{_verbatim(wording.excerpt(sample))}</figure>"
            for sample in card["samples"]
        ),
        "Recipe": _verbatim(json.dumps(card["recipe"], indent=2, ensure_ascii=False)),
    }
    tiles = "".join(f"<div>{_tag('b', short_count(count))}{name}</div>" for name, count in figures.items())
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"{_tag('title', card['ref'])}<style>{_STYLE}</style></head><body>",
            f'{_tag("h1", card["ref"])}<div class="figures">{tiles}</div>',
            f"<dl>{''.join(_tag('dt', name) + _tag('dd', text) for name, text in wording.facts(card))}</dl>",
            *(f"<section>{_tag('h2', title)}{body}</section>" for title, body in sections.items() if body),
            "</body></html>\n",
        ]
    )


def _table(table: wording.Table) -> str:
    header, rows = table
    lines = [[_tag("th", name) for name in header], *([_tag("td", cell) for cell in row] for row in rows)]
    return '<div class="wide"><table>' + "".join(f"<tr>{''.join(line)}</tr>" for line in lines) + "</table></div>"


def _verbatim(text: str) -> str:
    return _tag("pre", "\n" + text)  # a browser drops the first newline, which must not be the text's own


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(visible(text))}</{name}>"
