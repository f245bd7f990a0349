"""One graph under three runners, and the steps that it is made of."""

import pytest

from tests.corpus import prose
from tests.project import Project, work
from tokenloom.steps.step import declared_steps

_IMPORTS = """
import sys
from tokenloom.cli import main
try:
    main(sys.argv[1:])
finally:
    print("prefect" in sys.modules)
"""


@pytest.mark.slow
def test_every_declared_step_is_a_prefect_task_that_the_store_alone_caches():
    import prefect

    from tokenloom.tasks.prefect import TASKS

    assert {"download", "tokenize", "holdout", "mix", "pack", "fingerprint"} <= declared_steps().keys() <= TASKS.keys()
    for name, task in TASKS.items():
        assert isinstance(task, prefect.Task) and task.name == name
        assert task.retries and not task.persist_result


@pytest.mark.slow
def test_neither_no_server_nor_a_repeat_nor_a_plan_imports_prefect(project):
    recipe = project.recipe(project.jsonl("a.jsonl.gz", prose(50)), dedupe=True)
    for arguments in (["build", recipe, "--no-server"], ["build", recipe], ["plan", recipe]):
        outcome = project.python("-c", _IMPORTS, *arguments)
        assert (outcome.code, outcome.out.splitlines()[-1]) == (0, "False"), outcome.err


def test_workers_cut_compressed_files_and_give_the_same_dataset(project, small_pieces, monkeypatch):
    for number, suffix in enumerate(["jsonl.gz", "jsonl.zst", "jsonl", "jsonl.gz"]):
        project.jsonl(f"parts/{number}.{suffix}", prose(150, f"p{number}"))
    alone = Project(project.folder.parent, project.folder / "alone").build("parts", order="shuffle", holdout=0.1)
    monkeypatch.setattr("tokenloom.sources.pieces.cut_files", None)  # in this process, and not in its workers
    spread = project.build("parts", order="shuffle", holdout=0.1, workers=3)
    assert spread["fingerprint"] == alone["fingerprint"] and len(work(spread, "tokenize")) > 8
    assert not [path for path in project.stored("scratch/**/*") if path.is_file()]


def test_several_pieces_to_a_task_give_the_same_dataset(project, small_pieces, monkeypatch):
    path = project.jsonl("a.jsonl", prose(600))
    alone = Project(project.folder.parent, project.folder / "alone").build(path)
    monkeypatch.setattr("tokenloom.tasks.runner._WORKERS_FOR_A_PIECE", 1)
    assert project.build(path, workers=2)["fingerprint"] == alone["fingerprint"]
