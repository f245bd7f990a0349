"""`scores` and `take: best`."""

import random
import subprocess
import sys

import fasttext
import numpy as np
import pytest

from tests.corpus import prose
from tests.pages import paragraphs
from tests.project import Project, work
from tests.reference import documents, text_hash, texts
from tokenloom import lineage
from tokenloom.errors import RecipeError
from tokenloom.steps import take

GOOD = ["\n".join(paragraphs(n, count=1)) for n in range(160)]
OTHER = ["\n".join(paragraphs(n, "de", 1)) for n in range(200)]
MIXED = random.Random(1).sample([*GOOD[:60], *OTHER], 260)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """In a process of its own: on fewer than ten threads, fastText starts from whatever is in memory."""
    folder = tmp_path_factory.mktemp("model")
    lines = [f"__label__{label} {text}" for label, own in (("hq", GOOD), ("lq", OTHER)) for text in own]
    (folder / "train.txt").write_text("\n".join(random.Random(0).sample(lines, len(lines))))
    options = "dim=10, epoch=20, lr=0.5, thread=11, verbose=0"
    code = f"import fasttext; fasttext.train_supervised('train.txt', {options}).save_model('m.bin')"
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
    return folder / "m.bin"


def test_a_fasttext_model_is_a_signal_pinned_by_its_bytes(project, model, http, small_pieces):
    predict = fasttext.load_model(str(model)).predict
    chances = {text: dict(zip(*predict(text, k=-1), strict=True))["__label__hq"] for text in MIXED}
    limit = float(np.median([chances[text] for text in GOOD[:60]]))
    project.write("m.bin", model.read_bytes())
    source = {"path": project.jsonl("a.jsonl", MIXED), "scores": {"edu": {"model": "m.bin", "label": "hq"}}}
    kept = texts(project.dataset(source | {"quality": f"edu > {limit}"}).train)
    assert kept == [text for text in MIXED if min(chances[text], 1) > limit] != []

    moved = {"edu": {"model": http.url("m.bin"), "label": "__label__hq"}}
    again = project.build(source | {"scores": moved, "quality": "edu > 0.5"})
    assert not work(again, "measure") and sorted(texts(project.load().train)) == sorted(GOOD[:60])
    assert "m.bin" in project.cli("lineage", "corpus").out and "edu" in project.cli("show", "corpus").out
    assert [each["ref"] for each in lineage.downstream(project.folder / "m.bin")["versions"]] == ["corpus@v1"]
    lineage.gc(keep_last=1, delete=True)
    assert not work(project.build(source | {"scores": moved, "quality": "edu > 0.5"}))

    wrong = source | {"scores": {"edu": {"model": "m.bin", "label": "good"}}}
    assert 'no label "good"; its labels are' in project.refusal(RecipeError, wrong)
    wrong = source | {"scores": {"edu": {"model": "a.jsonl", "label": "hq"}}}
    assert "is not a fastText model" in project.refusal(RecipeError, wrong)


def test_a_model_is_loaded_once_for_all_pieces(project, model, small_pieces, monkeypatch):
    loads, load = [], fasttext.load_model
    monkeypatch.setattr(fasttext, "load_model", lambda path: loads.append(path) or load(path))
    monkeypatch.setattr("tokenloom.steps.model._models", {})
    source = {"path": project.jsonl("a.jsonl", MIXED), "scores": {"edu": {"model": str(model), "label": "hq"}}}
    assert len(work(project.build(source), "measure")) > 3 and len(loads) == 1


def test_like_trains_the_same_model_whatever_the_order_and_takes_the_best(project, small_pieces):
    project.jsonl("good.jsonl", GOOD[60:])
    budget = sum(len(text.encode()) + 1 for text in GOOD[:60]) - 5
    source = {"scores": {"mine": {"like": "good.jsonl"}}, "take": "best", "rank_by": "mine", "tokens": budget}
    source["path"] = project.jsonl("a.jsonl", MIXED)
    assert project.cli("plan", project.recipe(source)).code == 0
    report = project.build(source)
    assert sorted(MIXED[row] for row in project.load().train.documents()["row"].to_pylist()) == sorted(GOOD[:60])
    [score] = report["sources"][0]["scores"]
    assert score["examples"] == 100 and 0.75 < score["accuracy"] < 1  # a quarter of the source is like them
    assert "of unseen texts" in project.cli("show", "corpus").out

    again = project.build(source | {"rank_by": "-mine", "quality": "mine > 0.01"})
    assert not {each["step"] for each in work(again)} & {"draw", "classifier", "measure", "tokenize"}
    other = Project(project.folder.parent, project.folder / "other")
    assert other.build(source | {"path": project.jsonl("b.jsonl", MIXED[::-1])})["sources"][0]["scores"] == [score]


def test_a_large_source_is_drawn_from_some_of_its_files(project, small_pieces, monkeypatch):
    monkeypatch.setattr("tokenloom.flows.models._WHOLE_BYTES", 0)
    monkeypatch.setattr("tokenloom.flows.models._FILES", 2)
    monkeypatch.setattr("tokenloom.flows.models._PIECES", 1)
    for number in range(4):
        project.jsonl(f"data/{number}.jsonl", OTHER[50 * number : 50 * number + 50])
    source = {"path": "data", "scores": {"mine": {"like": project.jsonl("good.jsonl", GOOD)}}, "quality": "mine < 0.5"}
    assert len(work(project.build(source), "draw")) == 2 and texts(project.load().train) == OTHER


@pytest.mark.parametrize("held", [1 << 20, 3])
@pytest.mark.parametrize("rank_by", ["words", "-words / 7", "CASE WHEN words % 2 = 0 THEN 1 END"])
def test_the_best_fill_the_budget_exactly_with_ties_by_hash(project, small_pieces, monkeypatch, rank_by, held):
    monkeypatch.setattr(take, "_HELD_DOCUMENTS", held)
    value = {"w": lambda n: n, "-": lambda n: -n / 7, "C": lambda n: -np.inf if n % 2 else 1}[rank_by[0]]
    rows = prose(300)
    source = {"path": project.jsonl("a.jsonl", rows), "take": "best", "rank_by": rank_by}
    whole = project.dataset(source, holdout=0.2)
    sides = texts(whole.train), texts(whole.validation)

    def place(text):
        return -value(len(text.split())), text_hash(text)

    order = sorted(sides[0], key=place)
    ends = np.cumsum([len(text.encode()) + 1 for text in order])
    budget, last = int(ends[70]) - 2, order[70]
    for path in (source["path"], project.jsonl("b.jsonl", rows[::-1])):
        report = project.build(source | {"path": path, "tokens": budget}, holdout=0.2)
        data = project.load()
        assert set(data.train.documents()["hash"].to_pylist()) == set(map(text_hash, order[:71]))
        assert sum(len(each.ids) for each in documents(data.train)) == budget
        assert sorted(texts(data.validation)) == sorted(text for text in sides[1] if place(text) < place(last))
        assert report["sources"][0]["cut_off"] == value(len(last.split()))


def test_what_the_best_leave_is_there_for_a_later_source(project):
    path = project.jsonl("a.jsonl", [" ".join(f"w{n}x{m}" for m in range(10 + n)) for n in range(20)])
    first = {"path": path, "take": "best", "rank_by": "words", "tokens": 900}
    report = project.build(first, {"path": path}, dedupe=True, near_dedupe=True)
    assert sorted(project.load().train.documents()["row"].to_pylist()) == list(range(20))
    assert report["sources"][0]["dropped"]["not_taken"] == report["sources"][1]["documents"]


@pytest.mark.parametrize(("rank_by", "words"), [("word", 'did you mean "words"'), ("words > 3", "must be a number")])
def test_a_wrong_rank_by_is_refused(project, rank_by, words):
    source = {"path": project.jsonl("a.jsonl", ["a"]), "take": "best", "rank_by": rank_by, "tokens": 1}
    assert words in project.refusal(RecipeError, source)
