"""Prefect's UI in Chromium, on a real `tokenloom serve`."""

import re
from datetime import UTC, datetime

import psutil
import pytest
import yaml

from tests.corpus import prose
from tests.curation.plain import article
from tests.servers.browser import browser_page
from tests.service.running import ending, trapped_recipe
from tests.test_install import CHECKOUT
from tests.waiting import until, until_ended

pytestmark = pytest.mark.slow


@pytest.fixture
def stranger():
    with browser_page() as page:
        page.set_default_timeout(90_000)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        yield page


@pytest.fixture
def page(service, stranger):
    stranger.goto(service.ui)
    log_in(stranger, service.password)
    stranger.wait_for_url(re.compile("/v2/dashboard"))
    return stranger


def log_in(page, password):
    page.get_by_placeholder("admin:pass").fill(password)
    page.get_by_role("button", name="Login").click()


def open_form(service, page, deployment):
    page.clock.install()
    page.goto(f"{service.ui}deployments/deployment/{service.deployments()[deployment]['id']}/run")


def box_under(page, hint):
    """Whatever the form offers there, be it for text or for numbers."""
    return page.get_by_text(hint).locator("xpath=following::*[self::textarea or self::input][1]")


def submit(service, page):
    page.clock.run_for(1500)  # the form takes up what is typed after a pause
    with page.expect_response(re.compile("create_flow_run")) as submitted:
        page.get_by_role("button", name="Submit").click()
    assert submitted.value.ok, submitted.value.text()
    run = submitted.value.json()
    page.goto("about:blank")
    return service.finished(run)


def test_the_ui_shows_nothing_until_it_is_given_the_printed_password(service, stranger):
    stranger.goto(f"{service.ui}deployments")
    log_in(stranger, "admin:guess")
    stranger.locator("p.text-destructive").wait_for()
    assert "/login" in stranger.url and "weekly-gc" not in stranger.content()
    log_in(stranger, service.password)
    stranger.get_by_text("weekly-gc").first.wait_for()


def test_a_run_started_from_the_form_publishes_what_was_typed_and_shows_its_card_and_lineage(service, page, project):
    path = project.jsonl("a.jsonl", [f"{number} " + "word " * 200_000 for number in range(3)])
    open_form(service, page, "recipe-form")
    for _ in ("a source", "its path"):
        page.get_by_role("button", name="Add item").first.click()
    for number, name in enumerate(["formed", "bytes", "web"]):
        page.get_by_role("textbox", name="Name", exact=True).nth(number).fill(name)
    box_under(page, "Files, folders, globs").fill(path)
    box_under(page, "such as 110M").press_sequentially("2M")  # key by key, which is when a number box drops letters
    box_under(page, "The share of documents held out").fill("0%")
    assert page.locator("input[type=number]").count() == page.get_by_role("tab", name="digits only").count() == 0
    run = submit(service, page)
    assert ending(run) == ("COMPLETED", "published formed@v1")
    train = service.project.load("formed").train
    assert train.num_tokens == 2_000_000 and set(train.documents()["file"].to_pylist()) == {path}
    recipe = service.project.cli("show", "formed", "--json").json()["recipe"]
    assert not {"near_dedupe", "decontaminate", "folder"} & recipe.keys()
    assert not {"where", "sample", "quality", "take"} & recipe["sources"][0].keys()

    artifacts = {entry["key"]: entry["id"] for entry in service.of(run, "artifacts")}
    page.goto(f"{service.ui}artifacts/artifact/{artifacts['formed-card']}")
    page.get_by_role("cell", name="web").first.wait_for()
    page.goto(f"{service.ui}artifacts/artifact/{artifacts['formed-lineage']}")
    page.locator("svg .node", has_text="formed@v1").wait_for()


def test_the_form_keeps_a_deployments_short_forms_and_the_drawing_keeps_sources_apart(service, page, project):
    alpha, gamma = (project.jsonl(f"{name}.jsonl", prose(50, name)) for name in ("alpha", "gamma"))
    sources = {"name": "A", "path": alpha, "skip_docs": 3}, {"name": "B", "path": [gamma, alpha]}
    sources[0]["quality"] = "words > 3"
    fields = project.fields(*sources, name="short", holdout=0.2, near_dedupe=0.8)
    service.edit("recipe-form", parameters={"recipe": fields})
    open_form(service, page, "recipe-form")
    page.get_by_text("Where the documents come from").wait_for()
    run = submit(service, page)
    service.edit("recipe-form", parameters={})
    assert ending(run) == ("COMPLETED", "published short@v1")
    direct = project.build(*sources, holdout=0.2, near_dedupe=0.8)
    formed = service.project.cli("show", "short", "--json").json()
    assert (formed["fingerprint"], formed["recipe"]["near_dedupe"]) == (direct["fingerprint"], {"threshold": 0.8})

    [drawing] = [entry["id"] for entry in service.of(run, "artifacts") if entry["key"] == "short-lineage"]
    page.goto(f"{service.ui}artifacts/artifact/{drawing}")
    for label in ("A1 file", "B2 files"):
        page.locator("svg .node", has_text=label).wait_for()


def test_pasted_yaml_builds_and_its_lineage_is_legible_and_names_its_files(service, page, project):
    paths = [project.jsonl(f"data/{number}.jsonl", prose(9, str(number))) for number in range(5)]
    open_form(service, page, "recipe-yaml")
    box_under(page, "The text of a recipe file").fill(yaml.safe_dump(project.fields(*paths, name="pasted")))
    run = submit(service, page)
    assert (run["name"], *ending(run)) == ("build pasted", "COMPLETED", "published pasted@v1")
    [drawing] = [entry["id"] for entry in service.of(run, "artifacts") if entry["key"] == "pasted-lineage"]
    page.goto(f"{service.ui}artifacts/artifact/{drawing}")
    label = page.locator("svg .node p", has_text="pasted@v1")
    assert until(label.bounding_box)["height"] >= 14
    for path in paths:
        page.locator("li code", has_text=path).wait_for()
    open_form(service, page, "recipe-form")
    page.get_by_role("button", name="Add item").first.click()
    hints = [
        "What summaries and lineage call",
        "such as 110M",
        "The field that holds the text",
        "The id that ends each",
    ]
    tops = [page.get_by_text(hint).bounding_box()["y"] for hint in hints]
    assert tops == sorted(tops) and tops[2] - tops[0] < 800 and box_under(page, "such as 110M").is_visible()


def test_a_mistake_is_logged_plainly_in_the_uis_own_words(service, project):
    fields = project.fields(project.write("a.jsonl", "{broken"))
    runs = {
        "should be key=value": service.run("built-in-recipe", overrides=["seed"]),
        "is not a count": service.run("recipe-form", recipe=fields | {"shard_tokens": "lots"}),
        "matches no file": service.run("recipe-yaml", recipe=yaml.safe_dump(project.fields("/absent"))),
        "line 2 is not valid YAML": service.run("recipe-yaml", recipe="name: a\n\tb: c"),
    }
    for words, run in runs.items():
        until(lambda words=words, run=run: words in "".join(service.logs(run)))
        logs = "\n".join(service.logs(run))
        assert run["state_type"] == "FAILED"
        assert not re.search("Traceback|NoneType|--set", logs), logs


def test_a_store_that_would_be_lost_or_is_mistyped_is_refused(service, page, project):
    project.jsonl("a.jsonl", prose(5))
    open_form(service, page, "nightly-build")
    box_under(page, "The path of a recipe file").fill(project.recipe("a.jsonl"))
    box_under(page, "The store's folder or URL").fill("corpora")
    state, message = ending(submit(service, page))
    assert state == "FAILED" and 'the store "corpora" is a relative path' in message

    open_form(service, page, "weekly-gc")
    box_under(page, "The store's folder or URL").fill(str(mistyped := project.folder / "stroe"))
    state, message = ending(submit(service, page))
    assert state == "FAILED" and f"{mistyped} is not a Tokenloom store" in message
    assert not mistyped.exists()


def test_a_relative_source_is_refused_even_where_it_could_be_skipped(service, project):
    fields = project.fields(project.jsonl("a.jsonl", prose(5)), {"path": "b.jsonl", "on_error": "skip"})
    state, message = ending(service.run("recipe-form", recipe=fields))
    assert state == "FAILED" and '"b.jsonl" is a relative path' in message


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
    assert "CRASHED" not in [state["type"] for state in service.get(f"/flow_run_states/?flow_run_id={run['id']}")]
    until_ended(processes)
    logs = service.logs(run)
    assert "Stopped. Finished pieces are kept: run it again to go on." in logs
    assert not any("Traceback" in line for line in logs) and project.refs() == []
    trap.release()
    assert ending(service.run("nightly-build", **own)) == ("COMPLETED", "published gated@v1")


def crons(service, deployment):
    return [entry["schedule"]["cron"] for entry in service.deployments()[deployment]["schedules"]]


def test_a_schedule_that_is_given_another_time_keeps_its_parameters_and_outlives_serve(service, page, project):
    project.jsonl("a.jsonl", prose(5))
    increment = service.deployments()["nightly-increment"]
    own = increment["parameters"] | {"recipe": project.recipe("a.jsonl"), "store": str(project.store), "workers": 1}
    service.edit("nightly-increment", parameters=own)
    cron = f"30 {(datetime.now(UTC).hour + 12) % 24} * * *"  # not while this test runs

    page.set_viewport_size({"width": 1400, "height": 1000})  # a narrow page hides the schedules
    page.goto(f"{service.ui}deployments/deployment/{increment['id']}")
    page.get_by_role("complementary").get_by_role("button", name="Open menu").click()
    page.get_by_role("menuitem", name="Edit").click()
    page.get_by_text("The address of a Dask scheduler").wait_for()
    page.get_by_role("textbox", name="Value").fill(cron)
    with page.expect_response(re.compile("/schedules/")) as saved:
        page.get_by_role("button", name="Save").click()
    assert saved.value.ok
    page.goto("about:blank")

    password = service.password
    service.restart()
    assert service.password == password
    assert crons(service, "nightly-increment") == [cron]
    assert "nightly-increment keeps the schedules that were edited in the UI" in service.output()
    assert all(entry["paused"] for entry in service.deployments().values())
    service.post(f"/deployments/{increment['id']}/resume_deployment")
    run = until(lambda: service.runs_of("nightly-increment"))[0]
    kept = own | {"workers": "1"}  # as text, for the form to show it
    assert run["auto_scheduled"] and run["parameters"] == kept
    due = {"type": "SCHEDULED", "state_details": {"scheduled_time": datetime.now(UTC).isoformat()}}
    service.post(f"/flow_runs/{run['id']}/set_state", state=due, force=True)
    assert ending(service.finished(run)) == ("COMPLETED", "published demo-fresh@v1")
    assert project.refs() == ["demo-fresh@v1"]

    changed = (CHECKOUT / "deployments.yaml").read_text().replace("0 3 * * *", "0 0 29 2 *")
    service.restart("--deployments", project.write("changed.yaml", changed))
    assert crons(service, "nightly-increment") == ["0 0 29 2 *"]
    assert "nightly-increment is given other schedules now" in service.output()
    assert service.deployments()["nightly-increment"]["parameters"] == kept


OVERFLOWING = """column => [...column.querySelectorAll("table, pre, h1, h2, svg, li > code, p > code")]
    .filter(each => each.getBoundingClientRect().right > column.getBoundingClientRect().right + 1)
    .map(each => each.textContent.slice(0, 80))"""


def test_the_card_and_the_lineage_stay_clear_of_the_side_panel(service, page, project):
    names = ["encyclopedia_of_everything", "newspapers", "conversations", "textbooks"]
    rows = {name: [article(name), article(name).upper(), article(f"{name} 2"), "short"] for name in names}
    cleaned = {"quality": ["gopher", "repetition"], "take": "random", "tokens": 200}
    sources = [{"name": name, "path": project.jsonl(f"{name}.jsonl", rows[name])} | cleaned for name in names]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", [article("item", 24)])}
    fields = project.fields(*sources, name="wide", near_dedupe=True, decontaminate=[quiz])
    run = service.run("recipe-yaml", recipe=yaml.safe_dump(fields))
    assert ending(run) == ("COMPLETED", "published wide@v1")
    artifacts = {entry["key"]: entry["id"] for entry in service.of(run, "artifacts")}
    page.set_viewport_size({"width": 1280, "height": 800})
    for key, heading, last_drawn in [("wide-card", "Mixture", "td"), ("wide-lineage", "All sources", "svg .node")]:
        page.goto(f"{service.ui}artifacts/artifact/{artifacts[key]}")
        page.locator(last_drawn).first.wait_for()
        column = page.get_by_role("heading", name=heading).locator("..")
        assert column.bounding_box()["width"] < 700 and column.evaluate(OVERFLOWING) == []
