"""The cache key covers the code that ran, and the code that runs is the key's."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.project import Project, work
from tests.reference import texts
from tokenloom.errors import RecipeError, SourceError
from tokenloom.sources.user_code import load_function

HELPER = "def change(text):\n    return text.{}()\n"
SCORER = """
import pathlib
WANTED = (pathlib.Path(__file__).parent / "model.txt").read_text()

def score(texts):
    return {"good": [text == WANTED for text in texts]}
"""


def test_a_transform_is_keyed_by_its_source_and_version(project):
    code = "def render(row):\n    return None if row['text'] == 'b' else row['text'].{}()\n"
    project.write("own/rows.py", code.format("upper"))
    source = {"path": project.jsonl("a.jsonl", ["aA", "b"]), "transform": "own.rows:render"}
    assert project.build(source)["sources"][0]["dropped"] == {"blank": 0, "filtered": 1}
    assert texts(project.load().train) == ["AA"]
    assert work(project.build(source)) == []
    assert len(work(project.build(source | {"transform_version": 2}), "tokenize")) == 1
    project.write("own/rows.py", code.format("lower"))
    assert texts(project.dataset(source, workers=2).train) == ["aa"]


@pytest.mark.parametrize(
    ("helper", "at_the_top", "in_the_function"),
    [
        ("helpers.py", "import helpers", ""),
        ("helpers.py", "", "import helpers"),
        ("own/helpers.py", "from . import helpers", ""),
        ("own/deep/helpers/__init__.py", "", "from .deep import helpers"),
        ("helpers.py", "import importlib", "helpers = importlib.import_module('helpers')"),
        ("helpers.py", "helpers = __import__('help' + 'ers')", ""),
        ("own/lib/helpers.py", "import sys; sys.path.insert(0, __file__[:-7] + 'lib')", "import helpers"),
    ],
)
def test_every_module_of_the_folder_that_is_imported_is_in_the_key(project, helper, at_the_top, in_the_function):
    project.write(
        "own/glue.py", f"{at_the_top}\ndef render(row):\n {in_the_function}\n return helpers.change(row['text'])"
    )
    source = {"path": project.jsonl("a.jsonl", ["aA"]), "transform": "own.glue:render"}
    path = list(sys.path)
    for method, expected in [("upper", "AA"), ("lower", "aa")]:
        project.write(helper, HELPER.format(method))
        assert texts(project.dataset(source, workers=1).train) == [expected]
    project.write("unrelated.py", "")
    assert work(project.build(source)) == []
    assert sys.path == path and not {"own", "helpers"} & sys.modules.keys()


def test_a_new_file_that_answers_an_optional_import_is_noticed(project):
    project.write("glue.py", "try:\n from helpers import change\nexcept ImportError:\n change = str\nrender = change")
    before = load_function("transform", "glue:render", "", str(project.folder))
    project.write("helpers.py", HELPER.format("upper"))
    after = load_function("transform", "glue:render", "", str(project.folder))
    assert (before("a"), after("a")) == ("a", "A") and before.digest != after.digest


def test_the_code_that_runs_is_the_code_that_was_hashed(project):
    project.write("glue.py", "def render(text):\n import helpers\n return helpers.change(text)")
    project.write("helpers.py", HELPER.format("upper"))
    function = load_function("transform", "glue:render", "", str(project.folder))
    project.write("helpers.py", HELPER.format("lower"))
    assert function("aA") == "AA"
    with pytest.raises(RecipeError, match="is not what it was when the build began"):
        load_function("transform", "glue:render", "as in a new worker", str(project.folder), function.digest)


def test_two_folders_each_run_their_own_helper(project, monkeypatch):
    functions = []
    for method in ("upper", "lower"):
        project.write(f"{method}/work/glue.py", "def render(row):\n import helper\n return helper.change(row['text'])")
        project.write(f"{method}/work/helper.py", HELPER.format(method))
    monkeypatch.syspath_prepend(project.folder / "upper/work")
    imported = __import__("helper")  # as a script in the first folder would
    for method, expected in [("upper", "AA"), ("lower", "aa")]:
        own = Project(project.folder / method, project.folder / "store")
        source = {"path": own.jsonl("a.jsonl", ["aA"]), "transform": "glue:render"}
        assert texts(own.dataset(source, workers=1).train) == [expected]
        functions.append(load_function("transform", "glue:render", "", str(own.folder)))
    with ThreadPoolExecutor(4) as threads:  # as a Dask worker's
        results = threads.map(lambda number: functions[number % 2]({"text": "aA"}), range(2000))
    assert list(results) == ["AA", "aa"] * 1000
    assert sys.modules.pop("helper") is imported


def test_a_new_version_loads_the_model_again(project):
    project.write("mine.py", "from scorer import score")
    project.write("scorer.py", SCORER)
    source = {"path": project.jsonl("a.jsonl", ["a", "b"]), "signals": "mine:score", "quality": "good = 1"}
    for wanted in "ab":
        project.write("model.txt", wanted)
        assert texts(project.dataset(source | {"signals_version": wanted}, workers=1).train) == [wanted]


def test_dataclasses_pickles_and_a_file_named_like_a_library_work(project):
    project.write(
        "kinds.py", "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass A:\n a: int"
    )
    project.write("pickle.py", "raise SystemExit")
    saved = b"ckinds\nA\n(I7\ntR."
    project.write("tokenize.py", f"import pickle\nf = pickle.loads({saved}).a.__add__")
    assert load_function("transform", "tokenize:f", "", str(project.folder))(1) == 8
    assert sys.modules["pickle"] is pickle


@pytest.mark.parametrize(
    ("transform", "kind", "words"),
    [
        ("own.rows:render", SourceError, "line 1 made the transform raise KeyError: 'body' (own/rows.py line 2)"),
        ("own.rows:absent", RecipeError, "no such function"),
        ("own.absent:render", RecipeError, "no module own.absent"),
        ("own.broken:render", RecipeError, "raised ZeroDivisionError: division by zero (own/deeper.py line 2)"),
        ("own.rows:computed", RecipeError, "deeper.py is imported by a name that is only known while"),
    ],
)
def test_a_failing_transform_is_named_with_its_file_and_line(project, transform, kind, words):
    project.write(
        "own/rows.py", "def render(row):\n return row['body']\ncomputed = lambda row: __import__(row['text'])"
    )
    project.write("own/broken.py", "from . import deeper")
    project.write("own/deeper.py", "\n1 / 0")
    assert words in project.refusal(kind, {"path": project.jsonl("a.jsonl", ["own.deeper"]), "transform": transform})


def test_a_missing_model_is_no_fault_of_the_source(project):
    project.write("glue.py", "def render(row):\n return open('no model').read()")
    source = {"path": project.jsonl("a.jsonl", ["a"]), "transform": "glue:render", "on_error": "skip"}
    said = project.refusal(RecipeError, project.jsonl("b.jsonl", ["b"]), source)
    assert "FileNotFoundError" in said and "(glue.py line 2)" in said
