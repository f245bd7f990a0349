"""The faults of tests/faults, with a new seed in each round. It exits with 1 at the first that does harm.

Each fault gets a store of its own in a new folder under --store, which is emptied if the fault did no harm.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks.quiet import QUIET
from tests.faults import scenarios
from tests.faults.trial import Trial
from tests.servers.proxy import Proxy

STOP_SECONDS = 5

Fault = Callable[[Trial], Any]


def _stop(number: int, server: str | None) -> Fault:
    return lambda trial: scenarios.stop(trial, number, trial.random.choice([1, 2]), server)


def faults(store: str, stack: ExitStack) -> dict[str, Fault]:
    found: dict[str, Fault] = {
        "kills": lambda trial: scenarios.kills(trial, 10),
        "workers": scenarios.killed_workers,
        "crowd-same": lambda trial: scenarios.crowd(trial, [0, 0, 0, 0]),
        "crowd-different": lambda trial: scenarios.crowd(trial, [0, 1, 2, 3]),
        "changed-input": lambda trial: scenarios.changed_input(
            trial, trial.random.choice(scenarios.FORMATS), trial.random.choice(scenarios.CHANGES)
        ),
        "cut-download": lambda trial: scenarios.cut_download(trial, trial.random.choice(scenarios.FORMATS)),
    }
    for number in (signal.SIGINT, signal.SIGTERM):
        for server in (None, "starting", "up"):
            found[f"stop-{number.name}-{server or 'alone'}"] = _stop(number, server)
    found["stop-cancel"] = scenarios.cancel
    endpoint = urlsplit(os.environ.get("AWS_ENDPOINT_URL", ""))
    if "://" not in store:
        found |= {"outage": scenarios.lost_folder, "full-disk": scenarios.full_disk}
    elif (endpoint.scheme, endpoint.hostname) == ("http", "127.0.0.1"):
        proxy = stack.enter_context(Proxy(endpoint.port))
        os.environ["AWS_ENDPOINT_URL"] = proxy.url
        found["outage"] = lambda trial: scenarios.outage(trial, proxy)
    else:
        print("outage: left out, since it needs AWS_ENDPOINT_URL=http://127.0.0.1:PORT")
    return found


def run(name: str, fault: Fault, store: str, seed: int) -> Any:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        if name == "full-disk":
            store = f"{folder}/disk"
            if not stack.enter_context(scenarios.small_disk(Path(store))):
                return "left out, since a tmpfs cannot be mounted"
        with Trial(folder, f"{store}/soak-{uuid.uuid4().hex[:12]}", seed) as trial:
            try:
                result = fault(trial)
            except BaseException:
                print(f"{name} failed with seed {seed}, in {trial.store.files.describe()}", file=sys.stderr)
                raise
            if "://" in store:
                trial.store.files.each(trial.store.files.delete, list(trial.store.files.listing("")))
            else:
                shutil.rmtree(trial.url)
            return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="a folder or an s3:// URL; by default a temporary folder")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="such as kills or stop")
    options = parser.parse_args()
    stops = defaultdict(list)
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        os.environ.pop("PREFECT_API_URL", None)
        os.environ.update(QUIET, PREFECT_HOME=f"{home}/prefect", TOKENLOOM_CACHE=f"{home}/cache")
        store = (options.store or home).rstrip("/")
        store = store if "://" in store else os.path.abspath(store)
        known = faults(store, stack)
        if not (names := [name for name in known if name.startswith(tuple(options.only))]):
            parser.error(f"--only matches none of: {', '.join(known)}")
        for seed in range(options.seed, options.seed + options.rounds):
            for name in names:
                began = time.monotonic()
                result = run(name, known[name], store, seed)
                if name.startswith("stop"):
                    stops[name].append(result)
                    result = f"stopped in {result:.2f} s"
                elif name == "kills":
                    result = f"{result} builds killed"
                print(f"seed {seed}  {name:22} {time.monotonic() - began:5.1f} s  {result or 'ok'}", flush=True)
    if stops:
        slowest = max(map(max, stops.values()))
        print(f"the slowest stop took {slowest:.2f} s, of {STOP_SECONDS} allowed")
        sys.exit(slowest > STOP_SECONDS)


if __name__ == "__main__":
    main()
