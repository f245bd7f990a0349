"""Prefect's UI in Chromium, on a real `tokenloom serve`."""

import re

import psutil
import pytest

from tests.servers.browser import browser_page
from tests.service.running import ending, trapped_recipe
from tests.waiting import until_ended

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    with browser_page() as page:
        page.set_default_timeout(90_000)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        yield page


def test_a_run_started_from_the_form_publishes_and_shows_its_card_and_lineage(service, page, project):
    path = project.jsonl("a.jsonl", ["one", "two words"])
    page.clock.install()
    page.goto(f"{service.ui}deployments/deployment/{service.deployments()['recipe-form']['id']}/run")
    for _ in ("a source", "its path"):
        page.get_by_role("button", name="Add item").first.click()
    for number, name in enumerate(["formed", "bytes", "web"]):
        page.get_by_role("textbox", name="Name", exact=True).nth(number).fill(name)
    page.get_by_text("Files, folders, globs").locator("xpath=following::textarea[1]").fill(path)
    page.clock.run_for(1500)  # the form takes up what is typed after a pause
    with page.expect_response(re.compile("create_flow_run")) as submitted:
        page.get_by_role("button", name="Submit").click()
    assert submitted.value.ok, submitted.value.text()
    page.goto("about:blank")

    [run] = service.runs_of("recipe-form")
    assert ending(service.finished(run)) == ("COMPLETED", "published formed@v1")
    assert service.project.load("formed").train.documents()["file"].to_pylist() == [path] * 2

    artifacts = {entry["key"]: entry["id"] for entry in service.of(run, "artifacts")}
    page.goto(f"{service.ui}artifacts/artifact/{artifacts['formed-card']}")
    page.get_by_role("cell", name="web").first.wait_for()
    page.goto(f"{service.ui}artifacts/artifact/{artifacts['formed-lineage']}")
    page.locator("svg .node", has_text="formed@v1").wait_for()


def test_a_mistake_in_the_form_is_on_the_first_line(service):
    run = service.run("recipe-form", recipe={"name": "no name", "tokenizer": "bytes", "sources": []})
    state, message = ending(run)
    assert state == "FAILED" and "recipe.name: 'no name' should be" in message.splitlines()[0]


def test_cancel_stops_a_build_and_says_how_to_go_on(service, page, project):
    recipe, trap = trapped_recipe(project)
    own = {"recipe": recipe, "store": str(project.store), "workers": 2}
    run = service.start("nightly-build", **own)
    flow = psutil.Process(trap.caught()).parent()
    processes = [flow, *flow.children()]

    page.goto(f"{service.ui}runs/flow-run/{run['id']}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    dialog = page.get_by_role("alertdialog")
    with page.expect_response(re.compile("set_state")):
        dialog.get_by_role("button", name="Cancel Flow Run").click()
    page.goto("about:blank")

    assert service.finished(run)["state_type"] == "CANCELLED"
    until_ended(processes)
    logs = service.logs(run)
    assert "Stopped. Finished pieces are kept: run it again to go on." in logs
    assert not any("Traceback" in line for line in logs) and project.refs() == []
    trap.release()
    assert ending(service.run("nightly-build", **own)) == ("COMPLETED", "published gated@v1")
