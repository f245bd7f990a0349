"""What one item is in a benchmark of plain text."""

import pytest

from tests.reference import texts
from tests.sources.test_unread_files import archive
from tokenloom.errors import SourceError

QUESTIONS = "Who wrote the long novel?\nWhere does the wide river end?\n"
ROWS = ["Tell me, who wrote the long novel? I did.", "Nothing of the quiz is here."]


@pytest.fixture(params=["quiz.txt", "quiz.zip"])
def quiz(project, request):
    project.jsonl("a.jsonl", ROWS)
    project.write("quiz.txt", QUESTIONS)
    archive(project, "quiz.zip", {"quiz.txt": QUESTIONS})
    return {"name": "quiz", "path": request.param}


def test_several_lines_are_refused_until_split_on_says_what_an_item_is(project, quiz):
    for split_on, kept in [("file", ROWS), ("line", ROWS[1:])]:
        data = project.dataset("a.jsonl", decontaminate=[quiz | {"split_on": split_on}])
        assert texts(data.train) == kept
        assert f"split_on: {split_on}" in project.cli("recipe", "corpus").out
        assert "set split_on" in project.refusal(SourceError, "a.jsonl", decontaminate=[quiz])


def test_an_audit_asks_too(project, quiz):
    project.build("a.jsonl")
    audit = ("overlap", "corpus", project.folder / quiz["path"], "--json")
    assert "set --split-on" in project.cli(*audit).err
    found = project.cli(*audit, "--split-on", "line").json()
    assert (found["items"], found["items_found"]) == (2, 1)


def test_files_of_one_line_and_rows_of_several_need_no_word(project):
    project.write("quiz/1.txt", "Who wrote the long novel?\n\n")
    project.jsonl("quiz/2.jsonl", [QUESTIONS])
    data = project.dataset(project.jsonl("a.jsonl", ROWS), decontaminate=[{"name": "quiz", "path": "quiz"}])
    assert texts(data.train) == ROWS[1:]
