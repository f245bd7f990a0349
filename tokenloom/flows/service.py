"""`tokenloom serve`: a Prefect server on loopback, a worker, and the deployments, all of which end together."""

import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import httpx
from filelock import FileLock, Timeout
from prefect.settings import get_current_settings

from tokenloom.errors import TokenloomError
from tokenloom.flows.deployments import POOL
from tokenloom.flows.embedded import Server
from tokenloom.flows.registration import own_deployments, register
from tokenloom.storage.store import Record, Store, StoreUrl
from tokenloom.tasks.processes import end_tree, start_python

_RUNS_AT_ONCE = 2
_WORKER_START_SECONDS = 180


def serve(config: Record, store: StoreUrl, port: int, ready: Callable[[str], None], say: Callable[[str], None]) -> None:
    """Run until interrupted. `ready` is given the UI's address, and `say` what became of earlier edits."""
    store_url = Store.create(store).files.url  # the weekly flows refuse a store that is not there
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tokenloom-serve-")))
        stack.enter_context(_only_service())
        server = Server({}, port, full=True)
        stack.callback(server.stop)
        server.wait(get_current_settings().home)
        _close_abandoned_runs(server.client)
        env = {
            "PREFECT_API_URL": server.url,
            "PREFECT_WORKER_QUERY_SECONDS": "2",
            "PREFECT_WORKER_PREFETCH_SECONDS": "2",
            "TOKENLOOM_STORE": store_url,
        }
        log = stack.enter_context((folder / "worker.log").open("ab"))
        # The worker creates the pool: `prefect work-pool create` would make the server call GitHub.
        arguments = f"worker start --pool {POOL} --type process --install-policy never --limit {_RUNS_AT_ONCE}".split()
        worker = start_python("tokenloom.flows.worker_main", arguments, env, cwd=folder, stdout=log, stderr=log)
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
        ready(server.url.removesuffix("/api") + "/v2/")
        while True:
            check()
            time.sleep(0.5)


def _only_service() -> AbstractContextManager[object]:
    """Two on one database would take each other's runs and deployments."""
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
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
