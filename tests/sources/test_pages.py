"""WARC files, HTML files and HTML in a field, from their bytes to their text."""

import gzip
import random
import zlib

import brotli
import pytest

from tests.pages import CODE, crawl, page, paragraphs, record, response
from tests.project import work
from tests.reference import texts
from tokenloom import lineage, stream
from tokenloom.errors import RecipeError, SourceError
from tokenloom.sources import extracting

TEXTS = [paragraphs(n, count=2) for n in range(40)]
PAGES = [page(each, f"Page {n} & more") for n, each in enumerate(TEXTS)]
MAIN = ["\n\n".join(each) for each in TEXTS]


def chunked(data):
    parts = [data[at : at + 100] for at in range(0, len(data), 100)]
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""])


@pytest.fixture
def extracted(monkeypatch):
    """Each page that reaches the parser."""
    pages, extract = [], extracting.extract_apart
    monkeypatch.setattr(extracting, "extract_apart", lambda html, name: pages.append(html) or extract(html, name))
    return pages


def test_every_way_to_store_a_page_gives_its_text(project):
    words = "Größe für alle, sagte der Bär an der Straße, und ging über die Brücke nach Hause."
    russian = "Съешь ещё этих мягких французских булок, да выпей же чаю поскорее."
    body, html = page([words]).encode(), "Content-Type: text/html"
    ways = [
        response(chunked(body), http=[html, "Transfer-Encoding: Chunked"]),
        response(body, http=[html, "Transfer-Encoding: chunked"]),  # stored after its chunks were joined
        response(chunked(gzip.compress(body)), http=[html, "Transfer-Encoding: chunked", "Content-Encoding: gzip"]),
        response(zlib.compress(body), http=[html, "Content-Encoding: deflate"]),
        response(brotli.compress(body), http=[html, "content-encoding: br"]),
        response(body, http=[html, "Content-Encoding: gzip"]),  # stored after it was inflated
        response(
            gzip.compress(body + b"<!--" + random.Random(0).randbytes(900).hex().encode())[:-200],
            http=[html, "Content-Encoding: gzip"],
            warc=["WARC-Truncated: length"],
        ),
        response(body[: body.index(b"</p>")], warc=["WARC-Truncated: length"]),
        response(page([words]).encode("cp1252"), http=['Content-Type: TEXT/HTML; charset="ISO-8859-1"']),
        response(page([words], head='<meta charset="windows-1252">').encode("cp1252")),
        response(page([words]).encode("utf-16")),
        response(body, http=[html + "; charset=nonsense"]),
        response(body, http=[]),
        response(body, http=["Content-Type: application/xhtml+xml"], url="<https://wget.example/>"),
        record("resource", body, "https://site.example/", headers=[html]),
        response(page([russian]).encode("koi8-r"), http=[html + "; charset=koi8-r"]),
    ]
    others = [
        response(body, status="404 Not Found"),
        response(body, status="301 Moved"),
        response(b"\x89PNG", http=["Content-Type: image/png"]),
        response(b"%PDF-1.4", warc=["WARC-Identified-Payload-Type: application/pdf"]),
        record("revisit", b"HTTP/1.1 200 OK\r\n\r\n", "https://site.example/"),
        record("response", b"20240501\nsite.example. 300 IN A 192.0.2.1", "dns:site.example"),
    ]
    log = record("resource", b"wget's log", "metadata://log", headers=["Content-Type: text/plain"])
    broken = response(b"\x00\x01 not inflatable", http=[html, "Content-Encoding: br"])
    path = project.write("a.warc.gz", b"".join([*ways, *others, log, broken, response(page([]))]))
    report = project.build({"path": path, "keep_fields": ["url"]})
    train = project.load().train
    assert texts(train) == [words] * (len(ways) - 1) + [russian]
    assert "https://wget.example/" in train.documents()["url"].to_pylist()
    assert report["sources"][0]["dropped"] == {"blank": 1, "not_a_page": len(others), "bad_row": 1}


def test_a_page_is_traced_to_its_record_and_has_its_fields(project, small_pieces):
    path = project.write("a.warc.gz", crawl([*PAGES, PAGES[3]]))
    source = {"path": path, "template": "{title} ({date}): {text}", "where": "url NOT LIKE '%/1_'"}
    assert len(work(project.build(source, dedupe=True), "documents")) > 3
    kept = [n for n in range(40) if not 10 <= n < 20]
    assert texts(project.load().train) == [f"Page {n} & more (2024-05-01T00:00:00Z): {MAIN[n]}" for n in kept]
    last = lineage.explain("corpus", project.load().train.num_tokens - 1)
    assert (last["row"], last["url"], last["record"]) == (39, "https://site.example/39", "<urn:uuid:39>")
    assert (
        last["text_from"] == "stored text"
        and "https://site.example/39" in project.cli("explain", "corpus", "--token", last["start"]).out
    )
    [copy] = lineage.dropped("corpus", reason="duplicate")["documents"]
    assert (copy["url"], copy["matches"]["row"]) == ("https://site.example/40", 3)


def test_html_files_and_a_field_give_what_a_warc_gives(project, http):
    for n, each in enumerate(PAGES[:5]):
        project.write(f"site/{n}.html", each)
    project.write("site/style.css", "p {}")
    project.write("a.warc.gz", crawl(PAGES[:5]))
    field = {
        "path": project.jsonl("a.jsonl", [{"body": {"html": each}} for each in PAGES[:5]]),
        "text_field": "body.html",
    }
    for source in ("site", "site/*.html", http.url("a.warc.gz"), field | {"extract": "main"}):
        assert texts(project.dataset(source).train) == MAIN[:5]
    assert [row["text"] for row in stream.rows(str(project.folder / "a.warc.gz"))] == MAIN[:5]
    assert "All rights reserved" in texts(project.dataset({"path": "site", "extract": "all"}).train)[0]
    assert TEXTS[0][0] in texts(project.dataset({"path": "site", "extract": "trafilatura"}).train)[0]


def test_pages_beside_other_data_are_not_read_unasked(project):
    project.jsonl("data/a.jsonl", ["a text"])
    project.write("data/index.html", PAGES[0])
    assert texts(project.dataset("data").train) == ["a text"]


def test_where_and_sample_come_first_and_nothing_is_extracted_twice(project, small_pieces, extracted):
    source = {"path": project.write("a.warc.gz", crawl(PAGES)), "where": "title NOT LIKE 'Page 1%'", "sample": 0.5}
    report = project.build(source)
    kept = texts(project.load().train)
    assert 5 < len(extracted) == len(kept) == 29 - report["sources"][0]["dropped"]["not_sampled"] < 25
    project.build(source | {"edit": ["emails"], "keep_fields": ["url"], "quality": "words > 1"}, near_dedupe=True)
    project.build(source, tokenizer={"name": "bytes", "eos": False})
    project.build(source | {"edit": [{"replace": "the", "with": "a"}]})
    assert len(extracted) == len(kept)
    assert texts(project.load().train) == [text.replace("the", "a") for text in kept]


def test_plan_and_diff_know_of_a_changed_edit(project, http):
    project.write("a.warc.gz", crawl(PAGES))
    source = {"path": http.url("a.warc.gz"), "edit": ["emails"]}
    project.build(source)
    source["edit"] = ["web_lines"]
    planned = project.cli("plan", project.recipe(source), "--json").json()
    assert (planned["first_step_to_run"], planned["sources"][0]["download_bytes"]) == ("edit", 0)
    project.build(source)
    assert [change["key"] for change in lineage.diff("corpus@v1", "corpus@v2")["recipe"]] == ["sources.web.edit"]


def test_the_extractors_version_is_in_the_key(project, monkeypatch):
    path = project.write("a.warc.gz", crawl(PAGES[:3]))
    project.build(path)
    for module in ("text", "documents"):
        monkeypatch.setattr(f"tokenloom.steps.{module}.extractor_version", lambda name: "resiliparse 99")
    assert work(project.build(path), "documents")


def test_a_page_that_hangs_or_crashes_the_parser_costs_only_itself(project, monkeypatch):
    project.write(
        "faulty/sitecustomize.py",
        "import ctypes, sys\n"
        "if 'tokenloom.sources.extracting' in sys.orig_argv:\n"
        "    from tokenloom.curation import extraction\n"
        "    extract = extraction.extract\n"
        "    def faulty(html, name):\n"
        "        while 'HANG' in html: pass\n"
        "        if 'CRASH' in html: ctypes.string_at(0)\n"
        "        if 'RAISE' in html: raise RecursionError(html)\n"
        "        return extract(html, name)\n"
        "    extraction.extract = faulty\n",
    )
    monkeypatch.syspath_prepend(project.folder / "faulty")
    monkeypatch.setattr(extracting, "_parsers", {})
    monkeypatch.setattr("tokenloom.limits.PAGE_SECONDS", 2)
    path = project.write("a.warc.gz", crawl([PAGES[0], page(["HANG"]), page(["CRASH"]), page(["RAISE"]), PAGES[1]]))
    report = project.build(path)
    extracting._end_parsers()
    assert texts(project.load().train) == MAIN[:2] and "3 page(s) could not be extracted" in report["warnings"][0]
    faults = [each["fault"] for each in lineage.dropped("corpus")["documents"]]
    assert faults == [
        "took the parser over the limit of 2 s for one page",
        "crashed the parser",
        "made the parser raise RecursionError",
    ]


def test_the_edits_of_lines_leave_a_code_block_whole(project):
    html = page(
        [*TEXTS[0], "Share", TEXTS[0][0]], more=f"<pre><code>{CODE}</code></pre><p>We use cookies, you know.</p>"
    )
    project.write("a.html", html)
    built = project.dataset({"path": "a.html", "edit": ["emails", "web_lines", "repeated_lines"]})
    assert texts(built.train) == ["\n".join([*TEXTS[0], CODE])]


def test_a_file_that_is_cut_short_and_an_idle_key_are_refused(project):
    path = project.write("a.warc.gz", crawl(PAGES)[:-200])
    assert "cut short" in project.refusal(SourceError, path)
    assert "delimiter does nothing" in project.refusal(RecipeError, {"path": path, "delimiter": ";"})


def test_init_drafts_a_recipe_that_cleans_pages(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    pages = [page(paragraphs(n, "de")) for n in range(30)] + [page(paragraphs(0)), page(["Zu kurz, diese Seite."])]
    project.write("crawl/a.warc.gz", crawl(pages + pages[:1]))
    assert project.cli("init", "crawl", "--tokenizer", "bytes").code == 0
    report = project.cli("build", "recipe.yaml", "--no-server", "--json").json()
    assert report["recipe"]["sources"][0]["language"] == ["de"]
    dropped = report["sources"][0]["dropped"]
    assert (dropped["language"], dropped["duplicate"], sum(dropped.values())) == (1, 1, 3)


def test_a_forgotten_page_leaves_the_store_before_and_after_its_edits(project, small_pieces):
    source = {"path": project.write("a.warc.gz", crawl(PAGES)), "edit": [{"replace": "(?s)^(.{30}).*", "with": r"\1"}]}
    project.build(source)
    answer = lineage.forget(text=MAIN[7][:30])
    assert answer["versions"] == ["corpus@v1"]
    for _ in range(2):
        assert project.build(source)["sources"][0]["dropped"]["barred"] == 1
        if "corpus@v1" in project.refs():
            lineage.remove("corpus@v1")
            lineage.gc(delete=True)
        assert lineage.forget(text=MAIN[7], dry_run=True)["intermediates"] == []


def test_an_article_that_looks_like_a_widget_is_still_found(project):
    project.write("a.html", page(paragraphs(0)).replace("<article>", '<article class="newsletter-post sidebar">'))
    assert texts(project.dataset("a.html").train) == ["\n\n".join(paragraphs(0))]
