"""A flow as the command line runs it. Prefect is imported, and a server started, only if there is work to record."""

import os
import sys
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from tokenloom.flows.launch import Launch, Report
from tokenloom.redaction import redact
from tokenloom.storage.store import store_url
from tokenloom.tasks.progress import Progress
from tokenloom.tasks.runner import WorkNeededError


@dataclass
class Watcher:
    """What a command shows of its flow, and keeps of it in case Prefect fails afterwards."""

    progress: Progress
    outcome: Report | Exception | None = None


watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def run_command(launch: Launch, flow: str, parameters: dict[str, Any], *, server: bool) -> Report:
    if not server:
        return launch.run()
    if not os.environ.get("PREFECT_API_URL"):
        with suppress(WorkNeededError):
            return replace(launch, settings=replace(launch.settings, cached_only=True)).run()
    launch.progress.doing = "start the run in Prefect"
    token = watcher.set(watching := Watcher(launch.progress))
    store = url if "://" in (url := store_url(launch.settings.store)) else os.path.abspath(os.path.expanduser(url))
    try:
        if not os.environ.get("PREFECT_API_URL") and "prefect" not in sys.modules:
            _start_server()
        from tokenloom import flows
        from tokenloom.service.served import quiet_console

        with quiet_console():
            report: Report = getattr(flows, flow)(**parameters, store=store)
            return report
    except Exception as error:
        if isinstance(watching.outcome, Exception):
            raise watching.outcome from None
        # The store is the truth: the work decides how the command ends, and it may have published already.
        warning = redact(f"cannot record the run in Prefect ({error}): check PREFECT_API_URL, or use --no-server")
        launch.progress.notices.append(warning)
    finally:
        watcher.reset(token)
    report = watching.outcome or launch.run()
    return report | {"warnings": list(launch.progress.notices)} if "warnings" in report else report


def _start_server() -> None:
    """The server's process imports Prefect while this one does. Only then does a profile's API URL show."""
    from tokenloom.service.embedded import embedded_server

    early = embedded_server({})
    from prefect.settings import get_current_settings

    if get_current_settings().api.url:
        early.stop()
