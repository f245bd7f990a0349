"""The data card's figures, against the texts that went in."""

import numpy as np
import pytest
from markdown_it import MarkdownIt

from tests.corpus import prose
from tests.curation.plain import article
from tests.reference import documents
from tokenloom import lineage
from tokenloom.lineage.card_forms import card_markdown


def test_lengths_and_copies_count_each_document_once_across_shards_repeats_and_cuts(project):
    web = {"path": project.jsonl("a.jsonl", [*prose(90), "long " * 600]), "tokens": 25_000}
    web |= {"on_short": "repeat", "max_repeats": 9}
    held = documents(project.dataset(web, order="shuffle", shard_tokens=1024, holdout=0.1).train)
    card, lengths = project.cli("show", "corpus", "--json").json(), [len(document.ids) for document in held]
    expected = np.percentile(lengths, [0, 10, 25, 50, 75, 90, 99, 100], method="inverted_cdf")
    assert list(card["lengths"]["quantiles"].values()) == expected.tolist()
    assert card["lengths"]["mean"] == pytest.approx(25_000 / len(held))
    bins = card["lengths"]["histogram"]
    assert [each["documents"] for each in bins] == [sum(b["from"] <= n <= b["to"] for n in lengths) for b in bins]
    assert sum(each["documents"] for each in bins) == len(held)
    distinct = len({document[1] for document in held})
    assert distinct < len(held)
    assert card["duplicates"] == {"dropped": 0, "near_dropped": 0, "distinct": distinct, "copies": len(held) - distinct}


def test_the_mixture_asked_for_stands_beside_the_one_reached(project):
    web = {"path": project.jsonl("a.jsonl", [f"web {n:05}" for n in range(50)]), "tokens": 300}
    rows = ["code é 1", "", None, "code é 1", "web 00000", "code é 2"]
    code = {"name": "code", "path": project.jsonl("b.jsonl", rows), "tokens": 100, "on_short": "keep"}
    built = project.build(web, code, dedupe=True)
    card = lineage.card("corpus")
    assert all(card[key] == built[key] for key in ("ref", "fingerprint", "splits", "sources", "recipe", "tokenizer"))
    assert [(s["asked_tokens"], s["asked_share"], s["tokens"], s["share"]) for s in card["mixture"]] == [
        (300, 0.75, 300, 300 / 320),
        (100, 0.25, 20, 20 / 320),
    ]
    assert (card["dropped"], card["duplicates"]["dropped"]) == ({"blank": 1, "null": 1, "duplicate": 2}, 2)
    assert card["bytes_per_token"] == pytest.approx(9 / 10)
    shown = [line.split() for line in project.cli("show", "corpus").out.splitlines()]
    assert ["code", "100", "25.0%", "20", "6.2%", "2", "0", "0.90"] in shown
    project.build(web | {"tokens": None}, code)
    assert [share["asked_share"] for share in lineage.card("corpus")["mixture"]] == [None, None]


def test_samples_come_from_all_over_each_source_and_never_from_a_forgotten_document(project):
    rows = {"web": prose(600, "web"), "code": [text + "x" * 500 for text in prose(60, "code")]}
    sources = (
        project.jsonl("a.jsonl", rows["web"]),
        {"name": "code", "path": project.parquet("b.parquet", rows["code"])},
    )
    project.build(*sources, order="shuffle", shard_tokens=8192)
    card = lineage.card("corpus", samples=40)
    samples = card["samples"]
    assert [each["source"] for each in samples] == ["web"] * 20 + ["code"] * 20
    assert {each["row"] // 150 for each in samples[:20]} == {0, 1, 2, 3}
    for each in samples:
        text = rows[each["source"]][each["row"]]
        assert (each["text"], each["characters"]) == (text[:400], len(text))
    for share in card["mixture"]:
        sizes = [len(text.encode()) + 1 for text in rows[share["name"]]]
        assert [share["lengths"]["quantiles"][key] for key in ("min", "max")] == [min(sizes), max(sizes)]
    assert project.cli("show", "corpus", "--samples", 0, "--json").json()["samples"] == []
    assert project.cli("forget", "--text", samples[0]["text"]).code == 0
    assert lineage.card("corpus")["samples"][0] == samples[1]


def test_text_stays_text_in_markdown_and_in_the_terminal(project):
    text = "```\n# Title\n<img src=x> [a](b) **bold** [red]x[/red]\n````\n| a | b |\x1b[2J\x9b\r"
    project.jsonl("in/`a` *b* <i>\n# c.jsonl", [text])
    project.build({"name": "a._b_.c", "path": "in"})
    visible = text.replace("\x1b", "\\x1b").replace("\x9b", "\\x9b").replace("\r", "\\r")
    blocks = MarkdownIt("commonmark").enable("table").parse(card_markdown(lineage.card("corpus")))
    inline = [child for block in blocks for child in block.children or []]
    assert [block.content for block in blocks if block.type == "fence"] == [visible + "\n"]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert any("`a` *b* <i>\\n# c.jsonl" in child.content for child in inline)
    assert "a._b_.c" in [child.content for child in inline]
    shown = project.cli("show", "corpus").out
    assert all(f"│ {line}\n" in shown for line in visible.split("\n"))


def test_near_duplicates_count_as_duplicates(project):
    rows = [article(0), article(0), article(0).upper(), article(1), article(1).upper()]
    project.build(project.jsonl("a.jsonl", rows), dedupe=True, near_dedupe=True)
    assert lineage.card("corpus")["duplicates"] == {"dropped": 1, "near_dropped": 2, "distinct": 2, "copies": 0}
    assert "1 exact and 2 near dropped" in project.cli("show", "corpus").out


def test_documents_far_below_a_threshold_are_not_drawn_at_it(project):
    rows = ["word " * count for count in [20, 120, 300, *range(301, 901), 9000]]
    project.build({"path": project.jsonl("a.jsonl", rows), "quality": "words > 300"})
    card = lineage.card("corpus")
    (words,) = card["signals"]
    below = [(each["from"], each["to"], each["documents"]) for each in words["histogram"] if each["from"] <= 300]
    assert (below, card["dropped"]) == ([(20, 120, 2), (300, 300, 1)], {"quality:words > 300": 3})
    assert "2 at 20 to 120" in project.cli("show", "corpus").out and not words["sampled"]


def test_a_histogram_of_some_pieces_says_so(project, monkeypatch):
    monkeypatch.setattr("tokenloom.lineage.spreads._PIECES", 2)
    paths = [project.jsonl(f"{number}.jsonl", prose(5, str(number))) for number in range(4)]
    project.build({"path": paths, "quality": "words > 1"})
    (words,) = lineage.card("corpus")["signals"]
    assert (words["documents"], words["sampled"]) == (10, True)
    assert "web: words (a sample)" in project.cli("show", "corpus").out


def test_a_terminal_of_ascii_gets_every_answer_and_can_name_any_text(project):
    project.build({"path": project.jsonl("a.jsonl", ["café 日本", "x"]), "quality": "words > 1"})
    script = """
import sys
from tokenloom.cli import main
for command in [["peek", "corpus"], ["show", "corpus"], ["lineage", "corpus"], ["find", "--text", sys.argv[1]]]:
    sys.argv[1:] = command
    try:
        main()
    except SystemExit as stop:
        assert not stop.code, command
"""
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0, "PYTHONIOENCODING": None}
    outcome = project.python("-c", script, "café 日本", **ascii_only)
    assert outcome.code == 0, outcome.err
    assert outcome.out.isascii() and r"[[caf\xe9 \u65e5\u672c" in outcome.out and "`- fingerprint" in outcome.out
    assert project.cli("find", "--text", "café 日本").out in outcome.out
