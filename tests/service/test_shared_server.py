"""Builds with PREFECT_API_URL set, on one real server."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.corpus import prose
from tests.project import Project, work
from tests.servers.prefect import PrefectServer
from tests.servers.proxy import Proxy
from tests.service.running import trapped_recipe
from tests.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with PrefectServer(tmp_path_factory.mktemp("prefect")) as running:
        yield running


@pytest.fixture
def recipe(project):
    for label in "abc":
        project.jsonl(f"parts/{label}.jsonl", prose(40, label))
    return project.recipe("parts", holdout=0.1, order="shuffle")


def finished_tasks(server):
    """The latest run's tasks, once the server has recorded all of them, up to publish."""

    def recorded():
        tasks = server.tasks_of(server.latest_run())
        done = all(task["state_type"] == "COMPLETED" for task in tasks)
        return tasks if done and any(task["name"].startswith("publish") for task in tasks) else None

    return until(recorded)


def states(tasks, step):
    return [task["state_name"] for task in tasks if re.match(rf"{step}\b", task["name"])]


def test_a_build_and_its_repeat_are_recorded(project, recipe, server):
    outcome = project.run("build", recipe, "--json", "--workers", 2, PREFECT_API_URL=server.url)
    first, run = outcome.json(), server.latest_run()
    assert run["state_type"] == "COMPLETED" and "Task run" not in outcome.err
    assert states(finished_tasks(server), "tokenize") == ["Completed"] * 3

    again = project.run("build", recipe, "--json", PREFECT_API_URL=server.url).json()
    assert (again["ref"], work(again)) == (first["ref"], [])
    assert server.latest_run()["id"] != run["id"]
    assert set(states(finished_tasks(server), "tokenize")) == {"Cached"}


def test_each_task_names_those_that_it_waited_for(project, recipe, server):
    project.run("build", recipe, "--json", "--workers", 2, PREFECT_API_URL=server.url).json()
    tasks = finished_tasks(server)
    step_of = {task["id"]: task["name"].split()[0] for task in tasks}
    edges = {
        (step_of[upstream["id"]], step_of[task["id"]])
        for task in tasks
        for upstream in task["task_inputs"].get("wait_for", [])
    }
    chain = ["resolve", "cut", "tokenize", "holdout", "select", "deal", "mix", "pack", "fingerprint", "publish"]
    assert edges >= {*pairwise(chain), ("tokenizer", "tokenize")}
    assert {task["task_key"] for task in tasks} == {f"tokenloom-{step}" for step in step_of.values()}


def test_a_retry_is_prefects_and_a_task_lasts_as_long_as_its_work(project, server):
    project.write(
        "dying.py",
        "import os, pathlib, time\n"
        "def text(row):\n"
        "    if not (mark := pathlib.Path(__file__).with_name('died')).exists():\n"
        "        mark.touch()\n"
        "        os._exit(1)\n"
        "    time.sleep(1)\n"
        "    return row['text']\n",
    )
    recipe = project.recipe({"path": project.jsonl("a.jsonl", ["a"]), "transform": "dying:text"})
    assert project.run("build", recipe, "--json", "--workers", 2, PREFECT_API_URL=server.url).json()["published"]
    tasks = finished_tasks(server)
    (retried,) = [task for task in tasks if task["run_count"] > 1]
    assert retried["name"].startswith("documents web") and retried["total_run_time"] >= 1
    assert all(task["start_time"] >= server.latest_run()["start_time"] for task in tasks)


def test_a_failure_that_cannot_pass_is_not_tried_again(project, server):
    outcome = project.run("build", project.recipe("absent/*.jsonl"), PREFECT_API_URL=server.url)
    (task,) = until(lambda: [t for t in server.tasks_of(server.latest_run()) if t["state_type"] == "FAILED"])
    assert (outcome.code, task["name"], task["run_count"]) == (1, "resolve web", 1)


def test_the_flow_is_callable_from_python_and_does_what_no_server_does(project, recipe, server, tmp_path):
    script = (
        "import json, sys, prefect; from tokenloom.flows import build; assert isinstance(build, prefect.Flow);"
        "print(json.dumps(build(sys.argv[1], store=sys.argv[2], workers=1)))"
    )
    before = len(server.find("flow_runs"))
    served = project.python("-c", script, recipe, tmp_path / "served", PREFECT_API_URL=server.url).json()
    plain = project.run("build", recipe, "--json", "--no-server", "--workers", 1, PREFECT_API_URL=server.url).json()
    assert len(server.find("flow_runs")) == before + 1
    assert served["fingerprint"] == plain["fingerprint"] == Project(tmp_path, tmp_path / "served").load().fingerprint
    assert sorted(unit["step"] for unit in served["steps"]) == sorted(unit["step"] for unit in plain["steps"])


def test_a_failure_is_recorded_and_is_still_one_message(project, server):
    project.write("a.jsonl", '{"text": "a"}\nbroken\n')
    outcome = project.run("build", project.recipe("a.jsonl"), "--workers", 1, PREFECT_API_URL=server.url)
    assert (outcome.code, outcome.err.count("a.jsonl line 2")) == (1, 1)
    assert "Traceback" not in outcome.err
    run = server.latest_run()
    assert run["state_type"] == "FAILED" and "a.jsonl line 2" in run["state"]["message"]
    assert project.refs() == []


def test_a_build_that_cannot_be_recorded_publishes_warns_and_succeeds(project, recipe, server):
    with Proxy(server.port) as proxy:
        proxy.cut()
        unreachable = {"PREFECT_API_URL": f"{proxy.url}/api", "PREFECT_CLIENT_MAX_RETRIES": 0}
        outcome = project.run("build", recipe, "--json", **unreachable)
        assert (outcome.json()["ref"], project.refs()) == ("corpus@v1", ["corpus@v1"])
        assert "warning: cannot record the run in Prefect" in outcome.err and "Traceback" not in outcome.err
        assert "cannot record the run in Prefect" in outcome.json()["warnings"][-1]

        project.write("a.jsonl", "broken\n")
        outcome = project.run("build", project.recipe("a.jsonl"), **unreachable)
        assert outcome.code == 1 and "a.jsonl line 1" in outcome.err


def test_a_server_that_is_lost_during_a_build_does_not_fail_it(project, server):
    recipe, trap = trapped_recipe(project)
    with Proxy(server.port) as proxy, ThreadPoolExecutor() as pool:
        through = {"PREFECT_API_URL": f"{proxy.url}/api", "PREFECT_CLIENT_MAX_RETRIES": 0}
        building = pool.submit(project.run, "build", recipe, "--workers", 1, **through)
        try:
            trap.caught(has_ended=building.done)
            until(lambda: proxy.count("GET /api/events/in") or building.done())  # tasks are being recorded
            proxy.cut()
        finally:
            trap.release()
        outcome = building.result()
    assert (outcome.code, project.refs()) == (0, ["gated@v1"]), outcome.err
    assert "Published gated@v1" in outcome.out and "warning: cannot record the run in Prefect" in outcome.err


def test_a_python_callers_relative_store_starts_from_its_own_folder(project, recipe, server):
    script = (
        "import sys; from tokenloom import flows\n"
        "print(flows.build(sys.argv[1], 'near', workers=1)['message'])\n"
        "print(flows.verify(store='near')['message']); print(flows.gc(store='near')['deleted'])"
    )
    outcome = project.python("-c", script, recipe, PREFECT_API_URL=server.url)
    assert outcome.out.splitlines() == ["published corpus@v1", "1 version(s) are sound", "False"], outcome.err
    assert Project(project.folder.parent, project.folder / "near").refs() == ["corpus@v1"]


def test_a_profile_that_names_the_server_leaves_the_local_database_alone(project, recipe, server, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "profiles.toml").write_text(f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{server.url}"\n')
    before = len(server.find("flow_runs"))
    assert project.run("build", recipe, "--json", PREFECT_HOME=home).json()["published"]
    assert len(server.find("flow_runs")) == before + 1 and server.latest_run()["state_type"] == "COMPLETED"
    assert not list(home.glob("prefect.db*"))
