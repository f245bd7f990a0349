"""The docs' links lead somewhere, and their examples run as they stand and assert their own results."""

import gzip
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from tests.chats import chats
from tests.corpus import prose
from tests.curation.plain import article
from tests.pages import crawl, paragraphs
from tests.pages import page as web_page
from tests.project import Project

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUN_FURTHER = {"README.md": "## Then", "python.md": ("## Streaming", "## Losses", "## Byte-level")}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    built = Project(tmp_path_factory.mktemp("demo"))
    assert built.cli("build", "demo", "--no-server", "--workers", 1).code == 0
    return built.store


def write_what_the_examples_read(project):
    project.jsonl("data/web/a.jsonl", [{"text": article(n, 200), "site": f"s{n % 100}"} for n in range(700)])
    for number in range(100):
        project.write(f"data/books/{number}.txt", article(1000 + number, 300))
    project.write("data/reviews.csv", "title,body\nGood,It works\n")
    project.write("repo/a.py", "print(1)"), project.write("repo/node_modules/b.js", "let b")
    project.jsonl("web.jsonl", prose(600, "web")), project.jsonl("books.jsonl", prose(100, "books"))
    project.jsonl("chats.jsonl", [{"messages": each} for each in chats(60)])
    project.jsonl("pairs.jsonl", [{"prompt": "Say", "completion": text} for text in prose(9)])
    pages = [article(number % 150, 120 + 120 * (number % 2)).encode() for number in range(200)]
    head = "WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: u/{}\r\nWARC-Identified-Content-Language: eng\r\n"
    records = [f"{head.format(n)}Content-Length: {len(page)}\r\n\r\n".encode() + page for n, page in enumerate(pages)]
    project.write("crawl/a.wet.gz", gzip.compress(b"\r\n\r\n".join([*records, b""])))
    project.write("crawl/a.warc.gz", crawl([web_page(paragraphs(n, "en" if n % 3 else "de")) for n in range(60)]))
    for number, name in enumerate(["gsm8k", "later"]):
        project.jsonl(f"evals/{name}.jsonl", [{"question": pages[2 * number + 1].decode()}])


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_starts_with_an_example_that_runs(page, project, demo, monkeypatch):
    opening, *sections = re.split(r"(?m)^(?=## )", page.read_text(encoding="utf-8"))
    text = "".join([opening, *(each for each in sections if each.startswith(RUN_FURTHER.get(page.name, ())))])
    if page.name != "tutorial.md":
        write_what_the_examples_read(project)
        shutil.copytree(demo, project.store)
    monkeypatch.chdir(project.folder)
    ran = 0
    for kind, code in re.findall(r"(?s)```(yaml|sh|python)\n(.*?)```", text):
        if kind == "python":
            exec(code, {})
            ran += 1
        elif named := re.match(r"# (\S+\.yaml)", code):
            project.write(named[1], code)
        for line in re.findall(r"(?m)^(?:tokenloom|python -m benchmarks).*", code) if kind == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            quick = ["--no-server", "--workers", 1] * (arguments[0] == "build")
            outcome = (
                project.cli(*arguments, *quick)
                if program == "tokenloom"
                else project.python(*arguments, PYTHONPATH=ROOT)
            )
            assert outcome.code == 0, f"{line}: {outcome.err}"
            ran += 1
    assert ran
    if page.name == "clean-a-crawl.md":
        assert "https://site.example/" in outcome.out
    if page.name == "choose-documents.md":
        assert "overlaps 1 of 1 item" in outcome.out
        data = project.load("chosen@v1")
        assert data.train.num_documents + data.validation.num_documents == 149


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_closes_its_fences_and_heads_its_tables(page):
    assert page.read_text(encoding="utf-8").count("```") % 2 == 0
    tables = re.findall(r"(?m)(?:^\|.*\n)+", prose_of(page))
    assert [table for table in tables if "\n|---" not in table] == []


def test_the_generated_tables_are_up_to_date():
    for page, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert page.read_text(encoding="utf-8") == text, "run make docs"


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
