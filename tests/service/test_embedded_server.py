"""A new user's first command. It starts Prefect's embedded server, which is slow, so it runs once."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.project import Project
from tests.reference import GPT2_END, is_held_out, text_hash, tiktoken_gpt2

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    root = tmp_path_factory.mktemp("demo")
    project = Project(root)
    outcome = project.run("build", "demo", "--workers", 2, PREFECT_HOME=root / "prefect")
    assert outcome.code == 0, outcome.err
    return project, outcome, root / "prefect" / "prefect.db"


def test_the_console_has_progress_a_summary_and_nothing_from_prefect(demo):
    _, outcome, _ = demo
    assert "/s" in outcome.err
    assert "demo@v1" in outcome.out and "tokenloom.load(" in outcome.out
    noise = r"Traceback|\| (INFO|WARNING|ERROR)|Task run|Flow run|temporary server|Warning:.*prefect"
    assert re.findall(noise, outcome.out + outcome.err) == []


def test_the_demo_mixes_real_text_as_gpt2_ids(demo):
    data = demo[0].load("demo")
    index = data.train.documents().to_pylist()
    assert len({entry["source"] for entry in index}) >= 2
    assert data.train.num_tokens > 100_000 and data.validation.num_tokens > 0
    for entry in [entry for entry in index if entry["file"].endswith(".py") and not entry["cut"]][:20]:
        ids = data.train.tokens(entry["start"], entry["start"] + entry["length"]).tolist()
        text = tiktoken_gpt2().decode(ids[:-1])
        assert ids == [*tiktoken_gpt2().encode_ordinary(text), GPT2_END]
        assert entry["hash"] == text_hash(text) and not is_held_out(text, 0.001)
        assert Path(entry["file"]).is_file()
    assert demo[0].cli("verify", "demo").code == 0


def test_no_task_history_is_lost(demo):
    project, _, database = demo
    with closing(sqlite3.connect(database)) as connection:
        flows = connection.execute("select state_type from flow_run").fetchall()
        tasks = connection.execute("select name, state_type from task_run").fetchall()
    assert flows == [("COMPLETED",)]
    assert {state for _, state in tasks} == {"COMPLETED"}
    for step in ("tokenize", "select", "mix", "pack", "fingerprint"):
        recorded = [name for name, _ in tasks if re.match(rf"{step}\b", name)]
        assert len(recorded) == len(project.stored(f"artifacts/{step}/*.json")) > 0, step
    assert any(name.startswith("publish") for name, _ in tasks)


def test_a_warning_reaches_the_embedded_server_and_starts_no_other(demo, project):
    recipe = project.fields(project.jsonl("a.jsonl", ["one"]), holdout=0.001)
    script = f"from tokenloom.flows import build; print(build({recipe}, workers=1)['ref'])"
    outcome = project.python("-c", script, PREFECT_HOME=shutil.copytree(demo[2].parent, project.folder / "prefect"))
    assert outcome.out == "corpus@v1\n" and "temporary server" not in outcome.err
    with closing(sqlite3.connect(project.folder / "prefect" / "prefect.db")) as connection:
        assert connection.execute("select * from log where message like '%validation split is empty%'").fetchall()


def test_a_flow_with_other_options_uses_the_embedded_server_which_no_one_else_can(demo, project):
    recipe = project.fields(project.jsonl("a.jsonl", ["one"]))
    script = (
        "import httpx; from tokenloom.flows import build; from tokenloom.service import embedded\n"
        f"print(build.with_options(name='mine')({recipe}, workers=1)['ref'])\n"
        "server = embedded.embedded_server({})\n"
        "print(httpx.post(f'{server.url}/flow_runs/count', trust_env=False).status_code)\n"
        "print(server.client.post('/flow_runs/count', headers={'Host': 'evil.example'}).status_code)\n"
        "print(server.client.post('/flow_runs/count').json())"
    )
    outcome = project.python("-c", script, PREFECT_HOME=shutil.copytree(demo[2].parent, project.folder / "prefect"))
    assert outcome.out.split() == ["corpus@v1", "401", "403", "2"] and "temporary server" not in outcome.err


def test_ctrl_c_just_after_publishing_waits_for_the_card_and_the_last_state(demo, project):
    recipe = project.fields(project.jsonl("a.jsonl", ["one"]), name="late")
    script = (
        "import signal; from tokenloom.flows import build, reporting\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "reporting._announce = lambda result: signal.raise_signal(signal.SIGINT)\n"
        f"try: build({recipe}, workers=1)\n"
        "except KeyboardInterrupt: print('interrupted')"
    )
    home = shutil.copytree(demo[2].parent, project.folder / "prefect")
    outcome = project.python("-c", script, PREFECT_HOME=home)
    assert outcome.out == "interrupted\n", outcome.err
    with closing(sqlite3.connect(home / "prefect.db")) as connection:
        states = connection.execute("select state_type from flow_run where name = 'build late'").fetchall()
        cards = connection.execute("select description from artifact where key = 'late-card'").fetchall()
    assert (states, cards) == ([("COMPLETED",)], [("Data card of late@v1",)])
