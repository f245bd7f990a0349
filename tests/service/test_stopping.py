"""However `serve` ends, and even in the middle of a run, nothing is left behind and the next one goes on."""

import os
import signal

import pytest

from tests.service.running import Service, ending, trapped_recipe
from tests.waiting import until, until_ended

pytestmark = pytest.mark.slow


def test_no_process_outlives_serve_and_the_next_one_goes_on(project):
    cut_short = []
    for number in (signal.SIGINT, signal.SIGKILL):
        recipe, trap = trapped_recipe(project)
        with Service(project, recipe, "--cron", "0 0 29 2 *") as service:
            cut_short.append(run := service.start("scheduled-gated", workers=2))
            until(lambda run=run: service.now(run)["state_type"] not in ("SCHEDULED", "PENDING"))
            assert service.now(run)["state_type"] == "RUNNING", ending(service.now(run))
            trap.caught()
            until(lambda: project.stored("artifacts/tokenize/*.json"))
            processes = service.processes()
            assert len(processes) >= 5  # the server, the worker, the run and its pool
            os.killpg(service.process.pid, number)
            code = service.process.wait()
            until_ended(processes)
            if number == signal.SIGINT:
                assert code == 130 and "Finished pieces are kept" in service.output()
                assert "Traceback" not in service.output()

    trap.release()
    with Service(project) as service:
        assert "scheduled-gated" not in service.deployments()
        for state, message in (ending(service.now(run)) for run in cut_short):
            assert state == "CRASHED" and "Finished pieces are kept" in message
        second = project.run("serve", "--port", 0, PREFECT_HOME=project.folder.parent / "prefect")
        assert second.code == 1 and "another tokenloom serve" in second.err
        run = service.run("nightly-build", recipe=recipe)
        assert ending(run) == ("COMPLETED", "published gated@v1")
        assert [service.tasks(run)[f"tokenize web {n}/2"]["state_name"] for n in (1, 2)] == ["Cached", "Completed"]
