"""The user's own recipes and schedules, from an installed wheel and on a team's own server."""

import sys

import pytest
import yaml

from tests.corpus import prose
from tests.project import Project
from tests.service.running import Service, ending
from tests.test_install import CHECKOUT, run, wheel
from tests.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    root = tmp_path_factory.mktemp("service")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", root / "site", wheel(root / "wheels"))
    project = Project(root)
    project.jsonl("a.jsonl", prose(20))
    project.recipe("a.jsonl", name="mine")
    with Service(project, "recipe.yaml", "--cron", "* * * * *", PYTHONPATH=root / "site") as running:
        yield running


def test_an_installed_copy_serves_its_own_deployments(service):
    site = service.project.folder.parent / "site"
    script = "from tokenloom.service.deployments import packaged_deployments; print(packaged_deployments())"
    assert service.project.python("-c", script, PYTHONPATH=site).out.strip() == str(site / "tokenloom/deployments.yaml")
    assert {"scheduled-mine", "recipe-form", "weekly-gc"} <= set(service.deployments())


def test_a_schedule_fires(service):
    def due():
        return sorted(service.runs_of("scheduled-mine"), key=lambda run: run["expected_start_time"])

    first = service.finished(until(due)[0])
    service.post(f"/deployments/{first['deployment_id']}/pause_deployment")
    assert first["auto_scheduled"] and ending(first) == ("COMPLETED", "published mine@v1")
    assert service.project.refs() == ["mine@v1"]


def test_plain_prefect_deploy_registers_flows_that_run(service, project):
    text = (CHECKOUT / "deployments.yaml").read_text()
    project.write("deployments.yaml", text)
    assert "nightly-build" not in service.deployments()
    command = "-m prefect --no-prompt deploy --prefect-file deployments.yaml --all"
    outcome = project.python(*command.split(), PREFECT_API_URL=service.url, PREFECT_API_AUTH_STRING=service.password)
    assert outcome.code == 0, outcome.out + outcome.err
    assert {entry["name"] for entry in yaml.safe_load(text)["deployments"]} <= set(service.deployments())
    project.jsonl("a.jsonl", prose(5))
    built = service.run("nightly-build", recipe=project.recipe("a.jsonl"), store=str(project.store), workers=1)
    assert ending(built) == ("COMPLETED", "published corpus@v1")
