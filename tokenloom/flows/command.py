"""A flow as the command line runs it: the work starts at once, and Prefect is imported only if there is some."""

import os
import sys

from tokenloom.flows.launch import Launched, head_start
from tokenloom.storage.store import Record


def finish(started: Launched, flow: str, parameters: Record, *, server: bool) -> Record:
    if not server or not (os.environ.get("PREFECT_API_URL") or started.has_work()):
        return started.report()
    head_start.set(started)
    started.result.add_done_callback(lambda _: setattr(started.run.progress, "doing", "record the run in Prefect"))
    try:
        if not os.environ.get("PREFECT_API_URL") and "prefect" not in sys.modules:
            _start_server()
        from tokenloom import flows
        from tokenloom.flows.served import quiet_console

        with quiet_console():
            result: Record = getattr(flows, flow)(**parameters, store=started.run.store.files.url)
            return result
    except Exception as error:
        if started.result.done() and started.result.exception() is error:
            raise
        from tokenloom.redaction import redact

        # The store is the truth: the work decides how the command ends, and it may have published already.
        warning = redact(f"cannot record the run in Prefect ({error}): check PREFECT_API_URL, or use --no-server")
        started.run.notice(warning)
    result = started.report()
    return result | {"warnings": list(started.run.progress.notices)} if "warnings" in result else result


def _start_server() -> None:
    """The server's process imports Prefect while this one does. Only then does a profile's API URL show."""
    from tokenloom.flows.embedded import embedded_server

    early = embedded_server({})
    from prefect.settings import get_current_settings

    if get_current_settings().api.url:
        early.stop()
