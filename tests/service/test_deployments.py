"""The packaged deployments, through one real server and worker."""

import pytest

from tests.corpus import prose
from tests.service.running import ending
from tests.waiting import until
from tokenloom import Recipe

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def nights(service):
    """Three nightly builds: a first, one with nothing changed, and one with a further file.

    An automation verifies the store whenever the dataset is published.
    """
    project = service.project
    service.post(
        "/automations/",
        name="verify what is published",
        trigger={
            "type": "event",
            "expect": ["tokenloom.dataset.published"],
            "match": {"prefect.resource.name": "corpus"},
            "posture": "Reactive",
            "threshold": 1,
        },
        actions=[
            {
                "type": "run-deployment",
                "source": "selected",
                "deployment_id": service.deployments()["weekly-verify"]["id"],
                "parameters": {"refs": ["{{ event.payload.ref }}"]},
            }
        ],
    )
    for label in "ab":
        project.jsonl(f"parts/{label}.jsonl", prose(40, label))
    recipe = project.recipe("parts", holdout=0.1)
    runs = [service.run("nightly-build", recipe=recipe, workers=1) for _ in range(2)]
    project.jsonl("parts/c.jsonl", prose(40, "c"))
    return [*runs, service.run("nightly-build", recipe=recipe, workers=1)]


def test_the_deployments_have_schedules_and_limits(service):
    found = service.deployments()
    crons = {name: [entry["schedule"]["cron"] for entry in found[name]["schedules"]] for name in found}
    assert crons.items() >= {
        "nightly-build": ["0 2 * * *"], "nightly-increment": ["0 3 * * *"], "built-in-recipe": [], "recipe-form": [],
        "weekly-verify": ["0 4 * * 0"], "weekly-gc": ["0 6 * * 0"], "evaluate": [],
    }.items()  # fmt: skip
    for name, entry in found.items():
        assert entry["global_concurrency_limit"]["limit"] >= 1 and entry["description"], name
        assert name in service.output()


def test_every_field_of_the_form_is_described(service):
    schema = service.deployments()["recipe-form"]["parameter_openapi_schema"]
    models = schema["definitions"]
    assert set(models["Recipe"]["properties"]) == set(Recipe.model_fields) and "Source" in models
    assert models.pop("JsonValue") == {}  # any value, and no model
    fields = [field for model in [schema, *models.values()] for field in model["properties"].items()]
    for name, field in fields:  # a nested model's own description stands in for its field's
        assert field.get("description") or models[field["$ref"].rpartition("/")[2]]["description"], name


def test_a_nightly_build_publishes_only_when_its_inputs_have_changed(service, nights):
    assert [ending(run) for run in nights] == [
        ("COMPLETED", "published corpus@v1"),
        ("COMPLETED", "nothing new: the latest version is corpus@v1"),
        ("COMPLETED", "published corpus@v2"),
    ]
    assert service.project.refs() == ["corpus@v1", "corpus@v2"]


def test_names_mean_something_and_reused_work_is_cached(service, nights):
    assert {run["name"] for run in nights} == {"build corpus"}
    assert [name for name, task in service.tasks(nights[1]).items() if task["state_name"] != "Cached"] == [
        "resolve web"
    ]
    third = {name: task["state_name"] for name, task in service.tasks(nights[2]).items()}
    assert [third[f"tokenize web {number}/3"] for number in (1, 2, 3)] == ["Cached", "Cached", "Completed"]


def test_the_graph_has_the_real_dependencies(service, nights):
    tasks = service.tasks(nights[0])
    names = {task["id"]: name for name, task in tasks.items()}

    def before(name):
        direct = {names[entry["id"]] for entries in tasks[name]["task_inputs"].values() for entry in entries}
        return direct.union(*map(before, direct))

    assert before("publish corpus") == set(tasks) - {"publish corpus"}
    assert {"tokenize web 1/2", "tokenize web 2/2"} <= before("mix 1/2")
    assert "tokenize web 1/2" not in before("tokenize web 2/2")


def test_the_card_and_the_lineage_keep_their_history_beside_a_progress_bar(service, nights):
    for run in nights:
        assert [entry["data"] for entry in service.of(run, "artifacts") if entry["type"] == "progress"] == [100]
    for key, start in [("corpus-card", "#"), ("corpus-lineage", "```mermaid\nflowchart")]:
        history = service.post("/artifacts/filter", artifacts={"key": {"any_": [key]}}, sort="CREATED_DESC")
        assert [entry["flow_run_id"] for entry in history] == [nights[2]["id"], nights[0]["id"]]
        assert history[0]["data"].startswith(start) and "corpus@v2" in history[0]["data"].replace("\\", "")


def test_publishing_triggers_an_automation(service, nights):
    runs = until(lambda: len(found := service.runs_of("weekly-verify")) >= 2 and found)
    assert sorted(run["parameters"]["refs"] for run in runs) == [["corpus@v1"], ["corpus@v2"]]
    assert [ending(service.finished(run)) for run in runs] == [("COMPLETED", "1 version(s) are sound")] * 2


def test_an_increment_with_nothing_new_succeeds_and_says_so(service, project):
    project.jsonl("a.jsonl", prose(10))
    own = {"recipe": project.recipe("a.jsonl"), "store": str(project.store), "workers": 1}
    assert ending(service.run("nightly-increment", **own)) == ("COMPLETED", "published demo-fresh@v1")
    again = service.run("nightly-increment", **own)
    assert ending(again) == ("COMPLETED", "demo-fresh has no fresh documents: nothing to publish")
    assert (again["name"], project.refs()) == ("build demo-fresh", ["demo-fresh@v1"])
