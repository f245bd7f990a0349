"""Built-in recipes, upkeep, limits and failures, through one real server and worker."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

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


def test_a_scale_that_is_typed_in_a_form_makes_a_trial(service, project):
    given = {"recipe": "demo", "scale": "0.1", "overrides": ["tokenizer=bytes"], "store": str(project.store)}
    run = service.run("built-in-recipe", **given)
    assert (run["name"], ending(run)) == ("build demo-trial", ("COMPLETED", "published demo-trial@v1"))
    assert project.refs() == ["demo-trial@v1"]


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
    with httpx.Client(headers=service.login, trust_env=False, timeout=120) as client, ThreadPoolExecutor(3) as threads:
        body = {"state": later, "parameters": {"recipe": "name: never"}}
        codes = set(threads.map(lambda name: client.post(url, json=body | {"name": name}).status_code, names))
    assert codes == {201} and sorted(run["name"] for run in service.runs_of("recipe-yaml")) == names


def test_only_the_password_from_serves_own_address_starts_a_run(service):
    path = f"/deployments/{service.deployments()['evaluate']['id']}/create_flow_run"
    port = httpx.URL(service.url).port
    with httpx.Client(base_url=service.url, trust_env=False, timeout=120) as client:
        assert client.post(path, json={}).status_code == 401
        assert client.post(path, json={}, auth=("admin", "guess")).status_code == 401
        for header in [{"Host": f"evil.example:{port}"}, {"Origin": "http://evil.example"}, {"Origin": "null"}]:
            for method in ("POST", "OPTIONS"):
                answer = client.request(method, path, json={}, headers=service.login | header)
                assert answer.status_code == 403 and "access-control-allow-origin" not in answer.headers
        tunnel = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
        answer = client.get("/admin/version", headers=service.login | tunnel)
        assert answer.status_code == 200 and answer.headers.get("access-control-allow-origin") != "*"
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://127.0.0.1:{port}/api/events/in", origin="http://evil.example", proxy=None)
    assert service.runs_of("evaluate") == []
    assert (service.home / "tokenloom-serve.password").read_text().strip() == service.password


def test_the_users_own_build_is_recorded_with_its_shortfall_and_asks_for_no_password(service, project):
    project.jsonl("a.jsonl", prose(5))
    recipe = project.recipe({"path": "a.jsonl", "tokens": "1M", "on_short": "keep"}, name="own")
    outcome = project.run("build", recipe, "--workers", 1, PREFECT_API_URL=service.url)
    assert outcome.code == 0 and "cannot record" not in outcome.err, outcome.err
    [run] = service.post("/flow_runs/filter", flow_runs={"name": {"any_": ["build own"]}})
    assert run["state"]["message"].startswith('published own@v1, with a shortfall: source "web" has ')
    assert "publish own" in service.tasks(run) and run["state"]["message"] in service.logs(run)


def announcements(service, name):
    wanted = {"event": {"name": ["tokenloom.dataset.published"]}, "resource": {"id": [f"tokenloom.dataset.{name}"]}}
    return [event["payload"]["ref"] for event in service.post("/events/filter", filter=wanted)["events"]]


@pytest.mark.parametrize(("name", "fields"), [("bare", {}), ("step", {"fresh_from": ["step@*"]})])
def test_a_version_that_has_no_card_is_given_one_by_the_next_run_and_only_by_that(service, project, name, fields):
    project.jsonl("a.jsonl", prose(5))
    own = {"recipe": project.recipe("a.jsonl", name=name, **fields), "store": str(project.store), "workers": 1}
    assert project.cli("build", own["recipe"], "--no-server", "--workers", 1).code == 0
    runs = [service.run("nightly-build", **own) for _ in range(2)]
    keys = [{entry["key"] for entry in service.of(run, "artifacts")} - {None} for run in runs]
    assert keys == [{f"{name}-card", f"{name}-lineage"}, set()]
    assert until(lambda: announcements(service, name)) == [f"{name}@v1"]


# A transform's module runs in the flow's process under workers=1. This one holds the run just after it has published.
_LINGERING = """
import pathlib, time
from tokenloom.flows import reporting
from tokenloom.service import late_stops

def linger(result, announce=reporting._announce):
    pathlib.Path(__file__).with_name("published").touch()
    while not late_stops.stop_holder.get().held:  # until the worker's SIGTERM
        time.sleep(0.01)
    announce(result)

reporting._announce = linger

def text(row):
    return row["text"]
"""


def test_a_run_that_is_cancelled_just_after_it_published_completes_with_its_card(service, project):
    project.jsonl("a.jsonl", prose(5))
    project.write("lingering.py", _LINGERING)
    recipe = project.recipe({"path": "a.jsonl", "transform": "lingering:text"}, name="late")
    run = service.start("nightly-build", recipe=recipe, store=str(project.store), workers=1)
    until((project.folder / "published").exists)
    service.post(f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"}, force=True)
    last_word = {"event": {"name": ["prefect.runner.cancelled-flow-run"]}}
    until(lambda: service.post("/events/filter", filter=last_word)["events"])
    assert ending(service.now(run)) == ("COMPLETED", "published late@v1")
    assert service.now(run)["name"] == "build late: published late@v1"
    assert {"late-card", "late-lineage"} <= {entry["key"] for entry in service.of(run, "artifacts")}
    assert until(lambda: announcements(service, "late")) == ["late@v1"]
