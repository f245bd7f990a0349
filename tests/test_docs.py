"""The docs' links lead somewhere, and their examples run as they stand and assert their own results."""

import gzip
import re
import shlex
from pathlib import Path

import pytest

from tests.corpus import prose
from tests.curation.plain import article

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", ["stream", "distill", "bytelevel"])
def test_a_pages_examples_run(page, project, monkeypatch):
    project.jsonl("web.jsonl", prose(600, "web"))
    project.jsonl("books.jsonl", prose(100, "books"))
    monkeypatch.chdir(project.folder)
    text = (ROOT / "docs" / f"{page}.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert "assert" in "".join(examples)
    exec("\n".join(examples), {})


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / (path or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose_of(PAGES[0])] == []


@pytest.mark.slow
def test_the_cleaning_page_runs_as_it_stands(project, monkeypatch):
    text = (ROOT / "docs" / "cleaning.md").read_text()
    project.write("clean-web.yaml", re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)[0])
    pages = [article(number % 150, 120 + 120 * (number % 2)).encode() for number in range(200)]
    head = "WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: u/{}\r\nWARC-Identified-Content-Language: eng\r\n"
    records = [f"{head.format(n)}Content-Length: {len(page)}\r\n\r\n".encode() + page for n, page in enumerate(pages)]
    project.write("crawl/a.wet.gz", gzip.compress(b"\r\n\r\n".join([*records, b""])))
    for number, name in enumerate(["gsm8k", "later"]):
        project.jsonl(f"evals/{name}.jsonl", [{"question": pages[2 * number + 1].decode()}])
    monkeypatch.chdir(project.folder)
    for command in re.findall(r"^tokenloom (.*)", text, re.MULTILINE):
        arguments = shlex.split(command, comments=True)
        outcome = project.cli(*arguments, *["--no-server", "--workers", 1] * (arguments[0] == "build"))
        assert outcome.code == 0, outcome.err
    assert "overlaps 1 of 1 item" in outcome.out
    data = project.load("clean-web@v1")
    assert data.train.num_documents + data.validation.num_documents == 149


@pytest.mark.slow
def test_the_remixing_page_runs_on_the_demo(project):
    assert project.cli("build", "demo", "--no-server", "--workers", 1).code == 0
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "remixing.md").read_text(), re.DOTALL)[0], {})
