"""Tables with no header, as MMLU's are."""

import csv
import io

import pytest
import yaml

from tests.reference import texts
from tokenloom.errors import BadRowError, RecipeError, SourceError

ROWS = [
    ["Which of these, if any, is a prime?", "4", "7", "B"],
    ['He said "no"; what did\nhe mean by it?', "yes", "no", "B"],
    ["What is the capital of Perú?", "Lima", "", "A"],
]
SOURCE = {"path": "a.csv", "header": False, "template": "{0}/{1}/{2}/{3}"}
TEXTS = ["/".join(row) for row in ROWS]


def table(rows=ROWS, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_the_first_line_is_a_row_under_any_delimiter(project, delimiter, quoting):
    project.write("a.csv", "\ufeff" + table(delimiter=delimiter, quoting=quoting))
    assert texts(project.dataset(SOURCE).train) == TEXTS


def test_every_key_names_a_column_by_its_number(project):
    project.write("a.csv", table())
    data = project.dataset({"path": "a.csv", "header": False, "text_field": 0, "where": "\"3\" = 'A'"})
    assert texts(data.train) == [ROWS[2][0]]


def test_the_error_for_such_a_table_suggests_the_key(project):
    assert "set header: false" in project.refusal(SourceError, project.write("a.csv", table()))


def test_a_column_that_is_not_there_lists_those_that_are(project):
    project.write("a.csv", table())
    assert 'no field "4"; its fields are: 0, 1, 2, 3' in project.refusal(SourceError, SOURCE | {"template": "{4}"})


def test_a_row_that_repeats_the_first_is_a_row(project):
    project.write("a.csv", table(ROWS * 2))
    assert texts(project.dataset(SOURCE).train) == TEXTS * 2


def test_a_title_is_a_bad_row_that_skip_docs_passes(project):
    project.write("a.csv", "My questions\n" + table())
    assert "line 1 has 1 fields, and most rows 4" in project.refusal(BadRowError, SOURCE)
    assert texts(project.dataset(SOURCE | {"skip_docs": 1}).train) == TEXTS


def test_a_title_that_a_spreadsheet_padded_is_no_row(project):
    project.write("a.csv", "My questions,,,\n,,,\n" + table())
    assert "line 1 looks like a title" in project.refusal(BadRowError, SOURCE)
    assert texts(project.dataset(SOURCE | {"skip_docs": 1}).train) == TEXTS


@pytest.mark.parametrize("top", ["Why?,,,\n", "Why?,a,b,A\n,,,\n"])
def test_a_first_row_that_is_only_sparse_or_only_apart_is_a_row(project, top):
    project.write("a.csv", top + table())
    assert texts(project.dataset(SOURCE).train) == [top.split()[0].replace(",", "/"), *TEXTS]


def test_two_delimiters_that_fit_are_not_chosen_between(project):
    source = {"path": project.write("a.csv", "one, two;1\nthree, four;2\n"), "header": False, "text_field": 0}
    assert "set delimiter" in project.refusal(SourceError, source)
    assert texts(project.dataset(source | {"delimiter": ";"}).train) == ["one, two", "three, four"]


def test_the_key_is_refused_for_other_formats(project):
    assert "header" in project.refusal(RecipeError, {"path": project.jsonl("a.jsonl", ["a"]), "header": False})


def test_a_benchmark_may_have_no_header(project):
    question = "which of the following planets lies closest to the sun on average over one whole year"
    benchmark = {
        "name": "quiz",
        "path": project.write("a.csv", table([[question, "A"]])),
        "header": False,
        "text_field": 0,
    }
    path = project.jsonl("a.jsonl", [f"Quiz: {question}?", "Clean."])
    assert texts(project.dataset(path, decontaminate=[benchmark]).train) == ["Clean."]


@pytest.mark.parametrize("header", [[], [["clue", "first", "second", "key"]]])
def test_init_sees_whether_there_is_a_header(project, header):
    recipe = project.folder / "drafted.yaml"
    assert project.cli("init", project.write("a.csv", table(header + ROWS)), "--output", recipe).code == 0
    [source] = yaml.safe_load(recipe.read_text())["sources"]
    assert texts(project.dataset(source).train) == [row[0] for row in ROWS]
