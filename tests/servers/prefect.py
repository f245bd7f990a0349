"""A real Prefect server on loopback. It takes 10 to 25 seconds to start, so share one."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.waiting import until


class PrefectServer:
    def __init__(self, home):
        self.home = Path(home)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/api"
        self._client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def __enter__(self):
        settings = {
            "PREFECT_HOME": str(self.home),
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        }
        command = [sys.executable, "-m", "prefect", "--no-prompt", "server", "start", "--host", "127.0.0.1"]
        with (self.home / "server.log").open("wb") as log:
            self._process = subprocess.Popen(
                [*command, "--port", str(self.port)],
                env=os.environ | settings,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            until(self._is_up)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._client.close()

    def _is_up(self):
        assert self._process.poll() is None, (self.home / "server.log").read_text()
        with suppress(httpx.TransportError):
            return self._client.get("/health").is_success
        return False

    def find(self, kind, **filters):
        """The server's flow_runs, task_runs, artifacts or logs."""
        return self._client.post(f"/{kind}/filter", json=filters).raise_for_status().json()

    def latest_run(self):
        return self.find("flow_runs", sort="START_TIME_DESC", limit=1)[0]

    def tasks_of(self, run):
        return self.find("task_runs", flow_runs={"id": {"any_": [run["id"]]}})
