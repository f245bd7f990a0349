"""What Tokenloom's own Prefect servers refuse, beside a wrong password. This runs in the server's process."""

import re
from typing import Any

from prefect.server.orchestration.core_policy import MinimalFlowPolicy
from prefect.server.orchestration.rules import FlowRunOrchestrationRule
from prefect.server.schemas.states import StateType
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # a tunnel may end on any port


async def only_own_pages(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Refuse what another site's page sends, be it across origins or under a name that it points at loopback."""
    if scope["type"] != "lifespan" and not _is_own(Headers(scope=scope)):
        refusal = PlainTextResponse("This server answers only its own pages, at 127.0.0.1 or localhost.", 403)
        app = refusal if scope["type"] == "http" else WebSocketClose()
    await app(scope, receive, send)


def _is_own(headers: Headers) -> bool:
    host = headers.get("host", "")
    return bool(_OWN_HOST.fullmatch(host)) and headers.get("origin") in (None, f"http://{host}")


class _TooLateToCancel(FlowRunOrchestrationRule):
    FROM_STATES = {StateType.COMPLETED}  # noqa: RUF012
    TO_STATES = {StateType.CANCELLING, StateType.CANCELLED, StateType.CRASHED}  # noqa: RUF012

    async def before_transition(self, *_: Any, **__: Any) -> None:
        await self.reject_transition(None, "The run has done its work, so it is too late to stop it.")


def keep_completed_runs() -> None:
    """Prefect's worker forces Cancelled on a run that it was told to stop, even if that run has completed since."""
    rules = [_TooLateToCancel, *MinimalFlowPolicy.priority()]  # the policy of a forced change
    MinimalFlowPolicy.priority = staticmethod(lambda: rules)  # type: ignore[method-assign]
