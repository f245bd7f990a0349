"""One graph under three runners, and the steps that it is made of."""

import re
import shutil
from functools import partial
from pathlib import Path
from textwrap import indent

import pytest

import tokenloom
from tests.corpus import prose
from tests.project import Project, work
from tokenloom.steps.step import Step, declared_steps

_IMPORTS = """
import sys
from tokenloom.cli import main
try:
    main(sys.argv[1:])
finally:
    print("prefect" in sys.modules)
"""


@pytest.mark.parametrize("name", ["id_counts", "Longest", "top10", ""])
def test_a_steps_name_that_gc_and_lineage_would_not_know_is_refused(name):
    with pytest.raises(ValueError, match="lower-case letters only"):
        Step(name, 1, print)


@pytest.mark.slow
def test_every_declared_step_is_a_prefect_task_that_the_store_alone_caches():
    import prefect

    from tokenloom.tasks.prefect import TASKS

    assert {"documents", "tokenize", "holdout", "mix", "pack", "fingerprint"} <= declared_steps().keys() <= TASKS.keys()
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


@pytest.mark.slow
def test_the_architecture_pages_step_is_one_module_and_two_lines_of_the_graph(project, tmp_path):
    package = shutil.copytree(Path(tokenloom.__file__).parent, tmp_path / "copy" / "tokenloom")
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    module, lines = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    recipe = project.recipe(project.jsonl("a.jsonl", ["ab", "abcd"]))
    assert project.cli("build", recipe, "--no-server").code == 0
    (package / "steps" / "longest.py").write_text(module)
    graph = package / "flows" / "graph.py"
    edited = re.sub(r"    return run.make\(fingerprint.*\n", indent(lines, "    "), graph.read_text())
    graph.write_text(f"{edited}\nfrom tokenloom.steps import longest\n")
    run = partial(project.run, PYTHONPATH=package.parent)
    built = run("build", recipe, "--no-server", "--json").json()
    assert built["ref"] == "corpus@v2" and [unit["step"] for unit in work(built)] == ["longest", "fingerprint"]
    assert run("gc", "--delete").code == 0 and run("plan", recipe, "--json").json()["up_to_date"]
    (node,) = [node for node in run("lineage", "corpus", "--json").json()["nodes"] if node["kind"] == "longest"]
    assert node["counts"] == {"tokens": 5}
