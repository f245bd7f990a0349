"""The earlier releases' own code, taken from git, refuses a store that today's has written to, and deletes nothing."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.servers.programs import required
from tests.storage.later import all_files
from tokenloom import lineage

pytestmark = pytest.mark.slow

LOAD = "import tokenloom; tokenloom.load('old')"


@pytest.fixture(scope="module", params=["ba33426", "65354e1"])
def code(request, tmp_path_factory):
    folder, commit = tmp_path_factory.mktemp("release"), request.param
    command = [required(shutil.which("git"), "git is not installed"), "archive", "-o", folder / "code.tar", commit]
    taken = subprocess.run([*command, "tokenloom"], cwd=Path(__file__).parents[2], capture_output=True)
    required(taken.returncode == 0, f"this checkout lacks commit {commit}: fetch the whole history")
    shutil.unpack_archive(folder / "code.tar", folder, filter="data")
    return folder


@pytest.mark.parametrize("change", ["build", "forget"])
def test_it_refuses_a_store_that_was_changed_today(project, code, change):
    shutil.copytree(Path(__file__).parent / "format-1/store", project.store, dirs_exist_ok=True)
    assert lineage.verify("old")["ok"]
    assert project.python("-c", LOAD, PYTHONPATH=code).code == 0  # reading changes nothing

    if change == "build":
        project.build(project.jsonl("new.jsonl", ["a new document"]))
    else:
        lineage.forget(text="a text that no version holds")
    before = all_files(project)

    loading = project.python("-c", LOAD, PYTHONPATH=code)
    collecting = project.run("gc", "--delete", PYTHONPATH=code)
    for refused in (loading, collecting):
        assert (refused.code, refused.out) == (1, "")
        assert "has format 3" in refused.err and "upgrade Tokenloom" in refused.err
    assert all_files(project) == before
    assert lineage.verify("old")["ok"]
