"""The rule sets against datatrove's filters, on Python's help topics and long docstrings. `-s` prints the agreement."""

import ast
import sysconfig
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from statistics import mean

import pytest
from datatrove.data import Document
from datatrove.pipeline import filters

from tests.reference import texts

THEIRS = {
    "gopher": filters.GopherQualityFilter,
    "repetition": filters.GopherRepetitionFilter,
    "c4": filters.C4QualityFilter,
    "fineweb": filters.FineWebQualityFilter,
}


@cache
def real_texts():
    trees = [ast.parse(path.read_bytes()) for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))]
    nodes = [
        node
        for tree in trees
        for node in [tree, *tree.body]
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
    ]
    found = [*topics.values(), *filter(None, map(ast.get_docstring, nodes))]
    wrapped = sorted({text for text in found if 300 < len(text) < 10_000})
    # Each also with a paragraph to a line, as text from the web has it.
    return wrapped + ["\n".join(" ".join(part.split()) for part in text.split("\n\n")) for text in wrapped]


def agreement(project, name):
    kept = set(texts(project.dataset({"path": project.jsonl("a.jsonl", real_texts()), "quality": name}).train))
    step = THEIRS[name]()
    verdicts = [(text in kept, step.filter(Document(text, "0")) is True) for text in real_texts()]
    ours, theirs = map(mean, zip(*verdicts, strict=True))
    same = mean(one == other for one, other in verdicts)
    print(f"{name}: {same:.1%} of {len(verdicts):,} agree; Tokenloom keeps {ours:.0%}, and datatrove {theirs:.0%}")
    assert 0 < ours < 1
    return same


@pytest.mark.parametrize(("name", "least"), [("c4", 0.95), ("fineweb", 0.97)])
def test_the_verdicts_agree_as_far_as_the_docs_say(project, name, least):
    assert agreement(project, name) >= least


@pytest.mark.parametrize(("name", "least"), [("gopher", 0.97), ("repetition", 0.95)])
def test_most_differences_come_from_what_a_word_is(project, monkeypatch, name, least):
    before = agreement(project, name)
    monkeypatch.setattr(f"{THEIRS[name].__module__}.split_into_words", lambda text, language: text.split())
    assert agreement(project, name) >= max(least, before)
