"""`tokenloom serve`: a Prefect server on loopback, a worker, and the deployments, all of which end together."""

import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

import httpx
from filelock import FileLock, Timeout
from prefect.settings import get_current_settings

from tokenloom.errors import TokenloomError
from tokenloom.service.deployments import POOL
from tokenloom.service.embedded import Server
from tokenloom.service.passwords import FOLDER_PREFIX, kept_password, offered, password_file
from tokenloom.service.registration import own_deployments, register
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.tasks.processes import end_tree, start_python

_RUNS_AT_ONCE = 2
_WORKER_START_SECONDS = 180


class Login(NamedTuple):
    address: str  # the UI's
    password: str
    file: Path  # that keeps the password


def serve(
    config: Record, store: StoreUrl, port: int, ready: Callable[[Login], None], say: Callable[[str], None]
) -> None:
    """Run until interrupted. `ready` is told how to reach the UI, and `say` what became of earlier edits."""
    home = get_current_settings().home
    store_url = Store.create(store).files.url  # the weekly flows refuse a store that is not there
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX)))
        stack.enter_context(_only_service(home))
        server = Server({}, kept_password(home), port, full=True)
        stack.callback(server.stop)
        for place in (home, folder):
            stack.enter_context(offered(server.password, server.port, place))
        server.wait(home)
        _close_abandoned_runs(server.client)
        env = {
            "PREFECT_API_URL": server.url,
            "PREFECT_API_AUTH_STRING": server.password,
            "PREFECT_WORKER_QUERY_SECONDS": "2",
            "PREFECT_WORKER_PREFETCH_SECONDS": "2",
            "TOKENLOOM_STORE": store_url,
        }
        log = stack.enter_context((folder / "worker.log").open("ab"))
        # The worker creates the pool: `prefect work-pool create` would make the server call GitHub.
        arguments = f"worker start --pool {POOL} --type process --install-policy never --limit {_RUNS_AT_ONCE}".split()
        worker = start_python("tokenloom.service.worker_main", arguments, env, cwd=folder, stdout=log, stderr=log)
        stack.callback(end_tree, worker.pid)

        def check() -> None:
            server.check()
            if worker.poll() is not None:
                raise TokenloomError(f"the Prefect worker has ended: {(folder / 'worker.log').read_text()[-500:]}")

        deadline = time.monotonic() + _WORKER_START_SECONDS
        while not server.client.get(f"/work_pools/{POOL}").is_success:
            check()
            if time.monotonic() > deadline:
                raise TokenloomError(f"the Prefect worker did not start within {_WORKER_START_SECONDS} seconds")
            time.sleep(0.2)
        register(config, folder, env, server.client, say)
        ready(Login(server.url.removesuffix("/api") + "/v2/", server.password, password_file(home)))
        while True:
            check()
            time.sleep(0.5)


def _only_service(home: Path) -> AbstractContextManager[object]:
    """Two on one database would take each other's runs and deployments."""
    home.mkdir(0o700, parents=True, exist_ok=True)
    try:
        return FileLock(home / "tokenloom-serve.lock").acquire(blocking=False)
    except Timeout:
        raise TokenloomError(f"another tokenloom serve is using {home}: stop it, or set another PREFECT_HOME") from None


def _close_abandoned_runs(client: httpx.Client) -> None:
    """A run that ended with the last `serve` would stay Running, and its concurrency slot would block later ones."""
    under_way = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
    crashed = {"type": "CRASHED", "message": "tokenloom serve was stopped. Finished pieces are kept: run it again."}
    for entry in own_deployments(client):
        query = {"deployments": {"id": {"any_": [entry["id"]]}}, "flow_runs": under_way}
        for run in client.post("/flow_runs/filter", json=query).raise_for_status().json():
            client.post(f"/flow_runs/{run['id']}/set_state", json={"state": crashed, "force": True}).raise_for_status()
        if limit := entry["global_concurrency_limit"]:
            client.patch(f"/v2/concurrency_limits/{limit['id']}", json={"active_slots": 0}).raise_for_status()
