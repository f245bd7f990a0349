"""Files that are named for a validation or test split are not trained on unless the recipe spells them out."""

import pytest
import yaml

from tests.corpus import prose
from tests.project import jsonl_bytes
from tests.reference import texts
from tests.sources.test_unread_files import archive
from tokenloom import stream
from tokenloom.errors import SourceError


@pytest.fixture
def splits(project):
    for split in ("train", "test"):
        project.jsonl(f"data/{split}.jsonl", [split])


@pytest.mark.parametrize("path", ["data", "data/*", "data/**/*.jsonl", ["data", "data/train.jsonl"]], ids=str)
@pytest.mark.parametrize("other", ["test.jsonl", "valid-00001-of-00002.jsonl", "wiki.dev.jsonl", "eval/a.jsonl"])
def test_a_folder_of_splits_is_refused(project, path, other):
    project.jsonl("data/train.jsonl", ["seen"])
    project.jsonl(f"data/{other}", ["unseen"])
    message = project.refusal(SourceError, {"path": path})
    assert f"both train.jsonl and {other}" in message and "validation_only" in message


@pytest.mark.parametrize(
    "path",
    [["data/train.jsonl", "data/test.jsonl"], "data/{train,test}.jsonl", ["data/train*", "data/test*"]],
    ids=str,
)
def test_splits_that_the_path_names_are_read(project, splits, path):
    assert project.build({"path": path})["warnings"] == []
    assert texts(project.load().train) == ["test", "train"]


def test_a_folder_above_the_files_does_not_ask_for_a_split(project):
    for split in ("train", "test"):
        project.jsonl(f"test/{split}.jsonl", [split])
    assert "different splits" in project.refusal(SourceError, str(project.folder / "test"))


def test_an_excluded_split_is_no_fault(project, splits):
    assert texts(project.dataset({"path": "data", "exclude": "test.*"}).train) == ["train"]


def test_a_stream_refuses_them_too(project, splits):
    with pytest.raises(SourceError, match="different splits"):
        stream.rows(project.folder / "data")


def test_a_validation_only_source_may_hold_several_splits(project, splits):
    data = project.dataset(project.jsonl("a.jsonl", ["a"]), {"path": "data", "validation_only": True})
    assert (texts(data.train), texts(data.validation)) == (["a"], ["test", "train"])


@pytest.mark.parametrize(
    "names",
    [
        ("wiki.train.tokens", "wiki.valid.tokens"),
        ("train/1.txt", "test/2.txt"),
        ("train/1.md", "test/2.md"),
        ("split=train/1.txt", "split=test/1.txt"),
        ("trainset.txt", "TestSet.txt"),
        ("train_all.txt", "test.txt"),
    ],
)
def test_text_files_that_differ_only_in_their_split_are_refused(project, names):
    for name in names:
        project.write(f"data/{name}", name)
    assert "different splits" in project.refusal(SourceError, "data")


def test_titles_that_happen_to_hold_a_splits_word_are_read_with_a_warning(project):
    for name in ("blood-test.txt", "dog-training.txt"):
        project.write(f"data/{name}", name)
    [warning] = project.build("data")["warnings"]
    assert "both dog-training.txt and blood-test.txt" in warning
    assert len(texts(project.load().train)) == 2


@pytest.mark.parametrize("fields", [{"path": "hf://datasets/org/web/en"}, {"data_files": "en/*"}], ids=str)
def test_a_hub_folder_of_splits_is_refused(project, hub, fields):
    hub.push("org/web", {f"en/{split}.jsonl": jsonl_bytes([split]) for split in ("train", "test")})
    source = {"path": "hf://datasets/org/web"}
    assert "both en/train.jsonl and en/test.jsonl" in project.refusal(SourceError, source | fields)
    assert texts(project.dataset(source | {"data_files": "en/{train,test}.jsonl"}).train) == ["test", "train"]


@pytest.mark.parametrize("trained", ["train", "web"])  # the second is named for no split
def test_init_makes_the_other_splits_validation_only(project, trained):
    for split in (trained, "test"):
        project.jsonl(f"data/{split}.jsonl", prose(3, split))
    recipe = project.folder / "drafted.yaml"
    assert project.cli("init", project.folder / "data", "--output", recipe).code == 0
    data = project.dataset(*yaml.safe_load(recipe.read_text())["sources"])
    assert (texts(data.train), texts(data.validation)) == (prose(3, trained), prose(3, "test"))


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
@pytest.mark.parametrize(("suffix", "field"), [(".jsonl", "__path__"), ("/1.txt", "__key__")])
def test_an_archive_of_splits_is_refused_until_where_chooses(project, name, suffix, field):
    members = {split + suffix: jsonl_bytes([split]) if suffix == ".jsonl" else split for split in ("test", "train")}
    source = {"path": archive(project, name, members)}
    project.build(project.jsonl("b.jsonl", ["b"]), source | {"validation_only": True})
    where = f"{field} LIKE '%train%'"
    assert f"where: {where}" in project.refusal(SourceError, source)
    assert texts(project.dataset(source | {"where": where}).train) == ["train"]


def test_a_budget_is_not_met_from_a_tars_test_split(project, http):
    archive(project, "a.tar", {"test.jsonl": jsonl_bytes(prose(3000)), "train.jsonl": jsonl_bytes(["a"])})
    assert "different splits" in project.refusal(SourceError, {"path": http.url("a.tar"), "tokens": 10})


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
@pytest.mark.parametrize("names", [["a.txt", "blood-test.txt", "dog-training.txt"], ["test/1.txt", "test/2.txt"]])
def test_an_archive_of_titles_or_of_one_split_is_read_whole(project, name, names):
    assert texts(project.dataset(archive(project, name, {each: each for each in names})).train) == names


BESIDE_UNNAMED = [
    ("web.jsonl", "test.jsonl"),
    ("web.jsonl", "gsm8k_test.jsonl"),
    ("web/0.jsonl", "valid/0.jsonl"),
    ("corpus.txt", "val.txt"),
    ("web.jsonl", "heldout.jsonl"),
    ("wiki.txt", "wiki.test.txt"),
    ("books/a.txt", "test/b.txt"),
]


def own_name(name):
    return jsonl_bytes([name]) if name.endswith(".jsonl") else name


@pytest.mark.parametrize(("plain", "held"), BESIDE_UNNAMED)
def test_a_held_out_file_is_refused_though_no_other_is_named_for_training(project, plain, held):
    for name in (plain, held):
        project.write(f"data/{name}", own_name(name))
    assert f"both {plain} and {held}" in project.refusal(SourceError, "data")
    assert texts(project.dataset({"path": "data", "exclude": held}).train) == [plain]
    assert set(texts(project.dataset({"path": ["data", f"data/{held}"]}).train)) == {plain, held}


@pytest.mark.parametrize(("plain", "held"), BESIDE_UNNAMED)
def test_such_an_archive_is_refused_with_a_condition_that_works(project, plain, held):
    source = {"path": archive(project, "a.tar", {f"top/{name}": own_name(name) for name in (plain, held)})}
    where = project.refusal(SourceError, source).partition("where: ")[2]
    assert texts(project.dataset(source | {"where": where}).train) == [plain]


@pytest.mark.parametrize(
    "names",
    [
        ["a.txt", "blood-test.txt"],
        ["one/evaluation.tex", "one/method.tex", "two/method.tex"],
        ["main.py", "test/case.txt"],
        ["test/a.txt", "test/b.txt"],
    ],
)
def test_titles_chapters_and_a_repositorys_tests_are_no_split(project, names):
    for name in names:
        project.write(f"data/{name}", name)
    assert project.build({"path": "data", "format": "text"})["warnings"] == []
    assert texts(project.load().train) == names


def test_json_files_are_a_split_only_by_a_name_that_can_mean_nothing_else(project):
    for name in ("alpaca", "x7dev_Qa"):
        project.jsonl(f"data/{name}.json", [name])
    assert texts(project.dataset("data").train) == ["alpaca", "x7dev_Qa"]
    project.jsonl("data/alpaca_eval.json", ["unseen"])
    assert "both alpaca.json and alpaca_eval.json" in project.refusal(SourceError, "data")
