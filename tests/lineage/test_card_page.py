"""The card's page, in a real browser."""

import pytest

from tests.corpus import prose
from tests.curation.plain import article
from tests.servers.browser import browser_page

TEXT = "\n</pre><script>document.title = 'ran'</script><img src=x.png> &amp; é"
NAME = "<img src=y>&lt;.jsonl"


@pytest.mark.slow
def test_the_page_stands_alone_draws_the_figures_and_keeps_text_as_text(project):
    project.jsonl(f"in/{NAME}", [TEXT + text for text in prose(80)])
    code = {"name": "code", "path": project.jsonl("b.jsonl", ["c" * 499]), "tokens": 1000, "on_short": "keep"}
    project.build({"path": "in", "tokens": 2000}, code)
    file = project.folder / "card.html"
    assert project.cli("show", "corpus", "--html", file).code == 0
    with browser_page() as page:
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())
        assert (requests, complaints, page.title()) == ([file.as_uri()], [], "corpus@v1")
        assert page.locator("script, img, link, a").count() == 0
        assert page.locator("figure pre").first.text_content().startswith(TEXT)
        assert NAME in page.locator("figcaption").first.text_content()
        bars = page.get_by_role("img", name="Tokens asked").locator("rect").all()
        widths = [bar.bounding_box()["width"] for bar in bars]
        assert [width / widths[0] for width in widths] == pytest.approx([1, 1, 0.5, 0.25], abs=0.01)
        graph = page.get_by_role("img", name="Lineage")
        assert all(words in graph.text_content() for words in (NAME, "code: tokenize", "corpus@v1"))
        boxes = [box.bounding_box() for box in graph.locator("rect").all()]
        for number, a in enumerate(boxes):
            assert all(abs(a["x"] - b["x"]) > a["width"] or abs(a["y"] - b["y"]) > a["height"] for b in boxes[:number])
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.slow
@pytest.mark.parametrize("width", [1100, 360])
def test_long_names_fit_the_page_and_its_charts_stay_legible_on_a_phone(project, width):
    names = [f"{number}_a_very_long_name_" * 5 for number in range(5)]
    project.build(*({"name": name, "path": project.jsonl(f"{name}.jsonl", [*prose(40, name), " "])} for name in names))
    file = project.folder / "card.html"
    assert project.cli("show", "corpus", "--html", file).code == 0
    with browser_page(width) as page:
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for each in page.locator("svg:visible, svg text:visible" + ", table" * (width > 1000)).all():
            box = each.bounding_box()
            assert box["x"] >= 0 and box["x"] + box["width"] <= width and box["height"] >= 10, each.text_content()


def test_a_page_that_cannot_be_written_is_named(project):
    project.build(project.jsonl("a.jsonl", prose(3)))
    outcome = project.cli("show", "corpus", "--html", project.folder / "absent" / "card.html")
    assert outcome.code == 2 and "absent/card.html" in outcome.err


BROKEN_WORDS = """() => [...document.querySelectorAll("td, th")].flatMap(cell => [...cell.childNodes]).flatMap(node =>
    [...node.textContent.matchAll(/[a-z]+|[0-9][0-9,.]*/g)].filter(word => {
        const range = new Range()
        range.setStart(node, word.index)
        range.setEnd(node, word.index + word[0].length)
        return range.getClientRects().length > 1
    }).map(word => word[0]))"""


@pytest.mark.slow
def test_cleaned_sources_have_a_graph_and_a_funnel_of_whole_words_at_every_width(project):
    names = ["encyclopedia", "newspapers", "conversations", "textbooks"]
    rows = {name: [article(name), article(name).upper(), article(f"{name} 2"), "short"] for name in names}
    cleaned = {"quality": ["gopher", "repetition"], "take": "random", "tokens": 200}
    sources = [{"name": name, "path": project.jsonl(f"{name}.jsonl", rows[name])} | cleaned for name in names]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", [article("item", 24)])}
    project.build(*sources, dedupe=True, near_dedupe=True, decontaminate=[quiz])
    file = project.folder / "card.html"
    assert project.cli("show", "corpus", "--html", file).code == 0
    with browser_page() as page:
        page.goto(file.as_uri())
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            graph = page.get_by_role("img", name="Lineage")
            assert all(f"{name}: 1 file" in graph.text_content() for name in names)
            box = graph.bounding_box()
            assert box["x"] >= 0 and box["x"] + box["width"] <= width
            assert page.evaluate(BROKEN_WORDS) == []
