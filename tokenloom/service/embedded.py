"""The embedded Prefect server: started once a process, on loopback, and gone when the process is.

It keeps its history in Prefect's usual database, so `tokenloom serve` shows it later. A run that is put there is one
that `serve` would start, so this server has a password too, which only its process is told. Prefect's own temporary
server would lose task runs at exit, outlive a killed parent, and give up after 20 seconds.
"""

import atexit
import base64
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import httpx
from filelock import FileLock
from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_exponential

from tokenloom.errors import TokenloomError
from tokenloom.service.passwords import new_password
from tokenloom.tasks.processes import start_python

SERVER_SETTINGS = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",  # Prefect rounds it down, and spins on 0
}
_EMBEDDED = {  # it only records, and these would take seconds from the workers
    "PREFECT_UI_ENABLED": "0",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}
_START_SECONDS = 600
_started: list["Server"] = []
_starting = threading.Lock()


class PatientTransport(httpx.HTTPTransport):
    """The server answers 503 while its SQLite database is locked. Prefect's own client asks again too."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return Retrying(
            retry=retry_if_result(lambda response: response.status_code == httpx.codes.SERVICE_UNAVAILABLE),
            wait=wait_exponential(0.25),
            stop=stop_after_attempt(7),
            before_sleep=lambda state: state.outcome.result().close() if state.outcome else None,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(super().handle_request, request)


class Server:
    """A Prefect server in a process of its own. `full` adds the UI and the schedules.

    The process starts at once, but leaves the database alone until `wait`.
    """

    def __init__(self, settings: Mapping[str, str], password: str, port: int = 0, *, full: bool = False) -> None:
        self.password = password
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise TokenloomError(f"cannot listen on port {port} ({error.strerror}): choose another") from None
        with listener:
            self.port: int = listener.getsockname()[1]
            origin = f"http://127.0.0.1:{self.port}"
            self.url = f"{origin}/api"
            env = {**settings, **SERVER_SETTINGS}
            env |= {"PREFECT_SERVER_API_AUTH_STRING": password, "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin}
            env |= {"PREFECT_API_URL": self.url, "PREFECT_SERVER_UI_API_URL": "/api"} if full else _EMBEDDED
            arguments = [str(listener.fileno()), "full" if full else "embedded"]
            streams = {"pass_fds": [listener.fileno()], "stdout": self._log, "stderr": self._log}
            self._process = start_python("tokenloom.service.embedded_main", arguments, env, **streams)
        atexit.register(self.stop)
        transport = PatientTransport(verify=False)
        login = {"Authorization": f"Basic {base64.b64encode(password.encode()).decode()}"}
        self.client = httpx.Client(base_url=self.url, headers=login, trust_env=False, transport=transport, timeout=60)

    def wait(self, home: Path) -> None:
        """Wait until the server answers. `home` is Prefect's."""
        home.mkdir(0o700, parents=True, exist_ok=True)
        # One at a time, since a starting server may migrate the database.
        with FileLock(home / "tokenloom-server.lock"):
            try:  # the socket is listening already, so the request waits for the server, and fails if that exits
                self.client.get("/health", timeout=_START_SECONDS).raise_for_status()
            except httpx.HTTPError:
                self.stop()
        self.check()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def check(self) -> None:
        if not self.running:
            self._log.seek(0)
            last = (self._log.read().decode(errors="replace").strip().splitlines() or ["no answer"])[-1]
            raise TokenloomError(f"the Prefect server has ended ({last}); a build can do without it: --no-server")

    def await_tasks(self, flow_run: str, count: int, patience: float) -> None:
        """Task runs reach the database a moment after they end. Wait while their number still grows."""
        query = {
            "flow_runs": {"id": {"any_": [flow_run]}},
            "task_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}},
        }
        stored, deadline = -1, 0.0
        with suppress(httpx.HTTPError):
            while (found := self.client.post("/task_runs/count", json=query).raise_for_status().json()) < count:
                if found > stored:
                    stored, deadline = found, time.monotonic() + patience
                if time.monotonic() > deadline:
                    return
                time.sleep(0.1)

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def embedded_server(settings: Mapping[str, str]) -> Server:
    """This process's server, started with these of Prefect's settings unless it runs already."""
    with _starting:
        if not _started or not _started[-1].running:
            _started.append(Server(settings, new_password()))
        return _started[-1]
