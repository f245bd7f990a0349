"""`language`, and the rule sets under it."""

import random
import subprocess
import sys

import pytest
from pydantic import ValidationError

from tests.pages import paragraphs
from tests.project import work
from tests.reference import texts
from tokenloom import languages, lineage
from tokenloom.curation import language_signals
from tokenloom.curation.rules import rules_of
from tokenloom.errors import RecipeError

SETS = ["gopher", "repetition", "c4", "fineweb"]
GERMAN, ENGLISH = (["\n".join(paragraphs(n, code)) for n in range(count)] for code, count in (("de", 12), ("en", 5)))
_PARTS = "我们今天在学校里学习 这个城市的发展非常快 他们认为问题已经解决 经济和社会都有变化 大家可以一起讨论".split()  # noqa: SIM905
CHINESE = [
    "\n".join("".join(random.Random(9 * n + m).choices(_PARTS, k=9)) + "\u3002" for m in range(3)) for n in range(3)
]


def test_the_codes_are_the_models():
    assert sorted(languages.OTHER_CODES.get(c, c) for c in language_signals._identifier().labels) == languages.CODES


def test_a_language_is_kept_and_judged_by_its_own_rules(project):
    path = project.jsonl("a.jsonl", [*GERMAN, *ENGLISH, *CHINESE, "Das ist ein viel zu kurzer deutscher Satz."])
    report = project.build({"path": path, "language": "deu", "quality": SETS})
    assert texts(project.load().train) == GERMAN and report["warnings"] == []
    assert report["sources"][0]["dropped"] == {"blank": 0, "language": 8, "quality:gopher.words": 1}
    assert len(lineage.dropped("corpus", reason="language")["documents"]) == 8
    assert "language" in [signal["name"] for signal in lineage.card("corpus")["signals"]]

    assert texts(project.dataset({"path": path, "language": ["zh", "en"], "quality": SETS}).train) == ENGLISH + CHINESE
    lenient = project.build({"path": path, "language": "de", "quality": ["gopher", "-gopher.words"]})
    assert project.load().train.num_documents == 13 and not work(lenient, "measure")


def test_a_language_that_drops_most_of_a_source_is_warned_of(project):
    [warning] = project.build({"path": project.jsonl("a.jsonl", [*GERMAN, *ENGLISH]), "language": "en"})["warnings"]
    assert "language drops most of it, 12 of 17 documents" in warning


def test_english_rules_on_another_language_are_warned_of(project):
    mixed = [f"{text} The end of it." for text in GERMAN]  # which gopher keeps
    source = {"path": project.jsonl("a.jsonl", [*mixed, *ENGLISH]), "quality": "gopher"}
    [warning] = project.build(source)["warnings"]
    assert "12 of 17 documents do not read as English: set language" in warning
    assert project.build(source | {"quality": ["gopher", "-gopher.stop_words"]})["warnings"] == []
    assert project.build(source | {"path": project.jsonl("b.jsonl", ENGLISH)})["warnings"] == []


def test_language_is_a_signal_and_ones_own_wins(project):
    path = project.jsonl("a.jsonl", [GERMAN[0], ENGLISH[0], "12345"])
    assert (
        texts(project.dataset({"path": path, "quality": "language = 'en' AND language_score > 0.5"}).train)
        == ENGLISH[:1]
    )
    project.write(
        "mine.py", "def of(texts):\n    return {'language': ['fr' if t == '12345' else None for t in texts]}\n"
    )
    assert texts(project.dataset({"path": path, "language": "fr", "signals": "mine:of"}).train) == ["12345"]


@pytest.mark.parametrize(("given", "code"), [("DE", "de"), ("ger", "de"), ("cmn", "zh"), ("nob", "no"), ("tgl", "tl")])
def test_a_code_may_have_two_letters_or_three(given, code):
    assert languages.known_code(given) == code


def test_an_unknown_language_or_rule_is_refused_with_a_suggestion(project):
    with pytest.raises(ValidationError, match='did you mean "de"'):
        project.build({"path": "a.jsonl", "language": "german"})
    with pytest.raises(RecipeError, match=r'did you mean "gopher\.words"'):
        rules_of(["gopher", "-gopher.word"])
    assert list(rules_of(["-c4.sentences", "c4", "-words < 0"])) == [
        "quality:c4.lorem_ipsum",
        "quality:c4.curly_brackets",
        "quality:-words < 0",
    ]


def test_init_drafts_the_language_of_texts(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.jsonl("de.jsonl", ["\n".join(paragraphs(n, "de")) for n in range(25)])
    assert project.cli("init", "de.jsonl").code == 0
    assert "language: de " in (project.folder / "recipe.yaml").read_text()

    monkeypatch.setattr("tokenloom.drafting.scaffold._FILES_OPENED", 1)  # so that the first file stands for all
    project.jsonl("en.jsonl", ENGLISH)
    assert project.cli("init", "*.jsonl", "--output", "both.yaml").code == 0
    assert "language" not in (project.folder / "both.yaml").read_text()


def test_a_recipe_with_no_such_key_imports_none_of_the_libraries(project):
    recipe = project.recipe({"path": project.jsonl("a.jsonl", ENGLISH), "quality": SETS}, near_dedupe=True)
    libraries = ["resiliparse", "trafilatura", "w3lib", "py3langid", "stopwordsiso", "langcodes", "fasttext", "re2"]
    code = (
        "import sys\nfrom tokenloom.flows import build_without_server\n"
        f"build_without_server({str(recipe)!r}, workers=1)\n"
        f"print([name for name in {libraries} if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
