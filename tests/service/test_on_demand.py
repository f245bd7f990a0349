"""Built-in recipes, upkeep, limits and failures, through one real server and worker."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.corpus import prose
from tests.project import Project
from tests.service.running import ending, trapped_recipe
from tests.waiting import until

pytestmark = pytest.mark.slow


def test_a_built_in_recipe_is_built_by_name_and_a_failure_says_what_to_fix(service, project):
    project.write("a.jsonl", '{"text": "a"}\nbroken\n')
    failing = service.start("nightly-build", recipe=project.recipe("a.jsonl"), store=str(project.store), workers=1)
    run = service.run("built-in-recipe", recipe="demo", overrides=["tokenizer=bytes"], store=str(project.store))
    assert (run["name"], ending(run)) == ("build demo", ("COMPLETED", "published demo@v1"))
    assert project.load("demo").train.num_tokens > 100_000

    state, message = ending(service.finished(failing))
    assert state == "FAILED" and message.startswith('source "web"')
    assert "a.jsonl line 2" in message.splitlines()[0] and "on_bad_row: skip" in message.splitlines()[0]
    logs = until(lambda: message in (lines := service.logs(failing)) and lines)
    assert not any("Traceback" in line for line in logs)


def test_verify_names_the_damaged_version_and_gc_frees_space(service, project, tmp_path):
    project.jsonl("a.jsonl", prose(10))
    project.build("a.jsonl", name="hurt")
    for ids in project.stored("data/*/*.bin"):
        ids.chmod(0o644)
        ids.write_bytes(ids.read_bytes()[::-1])
    other = Project(tmp_path / "other")
    for label in "ab":
        other.jsonl("a.jsonl", prose(10, label))
        other.build("a.jsonl")

    collecting = service.start("weekly-gc", keep_last=1, store=str(other.store))
    state, message = ending(service.run("weekly-verify", store=str(project.store)))
    assert state == "FAILED" and "hurt@v1" in message.splitlines()[0] and "build" in message.splitlines()[0]
    state, message = ending(service.finished(collecting))
    assert state == "COMPLETED" and message.startswith("freed") and message.endswith("removed corpus@v1")
    assert other.refs() == ["corpus@v2"] and len(other.stored("artifacts/pack/*.json")) == 1


def test_a_nightly_build_is_skipped_while_the_last_one_runs(service, project):
    recipe, trap = trapped_recipe(project)
    own = {"recipe": recipe, "store": str(project.store), "workers": 1}
    first = service.start("nightly-build", **own)
    trap.caught()
    state, message = ending(service.run("nightly-build", **own))
    assert state == "CANCELLED" and "concurrency" in message
    trap.release()
    assert ending(service.finished(first)) == ("COMPLETED", "published gated@v1")


def test_a_python_caller_gets_the_original_exception(service, project):
    script = (
        "import sys; from tokenloom.flows import build; from tokenloom.errors import SourceError\n"
        "try: build(sys.argv[1], workers=1)\n"
        "except SourceError as error: print(error)"
    )
    outcome = project.python("-c", script, project.recipe("missing.jsonl"), PREFECT_API_URL=service.url)
    assert outcome.code == 0 and "missing.jsonl" in outcome.out, outcome.err


def test_runs_submitted_at_once_are_each_made_once_for_a_client_that_never_asks_again(service):
    """As the UI's Submit does not."""
    url = f"{service.url}/deployments/{service.deployments()['recipe-yaml']['id']}/create_flow_run"
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
    names = [f"run {number:02}" for number in range(20)]
    with httpx.Client(trust_env=False, timeout=120) as client, ThreadPoolExecutor(3) as threads:
        body = {"state": later, "parameters": {"recipe": "name: never"}}
        codes = set(threads.map(lambda name: client.post(url, json=body | {"name": name}).status_code, names))
    assert codes == {201} and sorted(run["name"] for run in service.runs_of("recipe-yaml")) == names
