"""A real `tokenloom serve`. It takes about 20 seconds to start, so share one."""

import base64
import os
import re
import signal
import subprocess
import sys

import httpx
import psutil

from tests.corpus import prose
from tests.trap import Trap
from tests.waiting import until

ENDED = {"COMPLETED", "FAILED", "CRASHED", "CANCELLED"}


def trapped_recipe(project):
    """A recipe of two files, and the trap that holds its build in the second."""
    for label in "ab":
        project.jsonl(f"gated/{label}.jsonl", prose(20, label))
    trap = Trap(project, prose(20, "b")[0])
    return project.recipe({"path": "gated", "transform": trap.transform}, name="gated"), trap


class Service:
    def __init__(self, project, *arguments, **environment):
        self.project, self._arguments = project, [*map(str, arguments)]
        root = project.folder.parent
        self._log = root / "serve.log"
        self.home = root / "prefect"
        own = {"PREFECT_HOME": self.home, "TOKENLOOM_STORE": project.store, "TOKENLOOM_CACHE": root / "cache"}
        self._environment = {name: str(value) for name, value in (os.environ | own | environment).items()}

    def __enter__(self):
        from tokenloom.service.embedded import PatientTransport

        command = [sys.executable, "-m", "tokenloom", "serve", "--port", "0", *self._arguments]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.project.folder,
                env=self._environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
            )
        try:
            self.ui, self.password = until(self._login)[0]
        except BaseException:
            self.__exit__()
            raise
        self.url = self.ui.replace("/v2/", "/api")
        self.login = {"Authorization": f"Basic {base64.b64encode(self.password.encode()).decode()}"}
        self._client = httpx.Client(
            base_url=self.url, headers=self.login, timeout=60, trust_env=False, transport=PatientTransport()
        )
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def restart(self, *arguments):
        self.__exit__()
        self._arguments = [*map(str, arguments)]
        self.__enter__()

    def _login(self):
        assert self.process.poll() is None, self.output()
        return re.findall(r"(http://127\.0\.0\.1:\d+/v2/)\nIts password is (\S+)\n", self.output())

    def output(self):
        return self._log.read_text()

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def get(self, path):
        return self._client.get(path).raise_for_status().json()

    def post(self, path, **body):
        response = self._client.post(path, json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def edit(self, deployment, **settings):
        self._client.patch(f"/deployments/{self.deployments()[deployment]['id']}", json=settings).raise_for_status()

    def deployments(self):
        return {entry["name"]: entry for entry in self.post("/deployments/filter")}

    def start(self, deployment, **parameters):
        return self.post(f"/deployments/{self.deployments()[deployment]['id']}/create_flow_run", parameters=parameters)

    def now(self, run):
        return self.get(f"/flow_runs/{run['id']}")

    def finished(self, run):
        until(lambda: self.now(run)["state_type"] in ENDED)
        return self.now(run)

    def run(self, deployment, **parameters):
        return self.finished(self.start(deployment, **parameters))

    def runs_of(self, deployment):
        return self.post("/flow_runs/filter", deployments={"name": {"any_": [deployment]}})

    def of(self, run, kind):
        """The run's task_runs or artifacts."""
        return self.post(f"/{kind}/filter", flow_runs={"id": {"any_": [run["id"]]}})

    def logs(self, run):
        return [line["message"] for line in self.post("/logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})]

    def tasks(self, run):
        """A successful build's tasks by name, once the server has recorded them all."""

        def recorded():
            tasks = {task["name"]: task for task in self.of(run, "task_runs")}
            done = all(task["state_type"] in ENDED for task in tasks.values())
            return done and any(name.startswith("publish") for name in tasks) and tasks

        return until(recorded)


def ending(run):
    return run["state_type"], run["state"]["message"]
