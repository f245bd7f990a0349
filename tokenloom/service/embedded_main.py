"""The embedded server's process. It serves the listening socket that it is handed."""

from __future__ import annotations

import gc
import select
import socket
import sys
from contextvars import ContextVar
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from tenacity import AsyncRetrying, retry_if_result, wait_random_exponential

from tokenloom.tasks import processes

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_TRIES = 12
_has_collided = ContextVar("has_collided", default=False)  # of the request in hand


def _queue_after_a_collision() -> None:
    """A transaction that reads first fails if another writes meanwhile, which on a busy machine is every time.

    One that takes the write lock as it begins waits for its turn instead.
    """
    from prefect.server.database.configurations import AioSqliteConfiguration

    begin = AioSqliteConfiguration.begin_transaction

    def begin_in_turn(self: AioSqliteConfiguration, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, with_for_update or _has_collided.get())

    AioSqliteConfiguration.begin_transaction = begin_in_turn  # type: ignore[method-assign]


async def _patiently(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Prefect answers 503 when two writes to SQLite collide. Its client then asks again, but its UI does not."""
    if scope["type"] != "http":
        await app(scope, receive, send)
        return
    received: list[Message] = []
    tries = 0

    async def was_busy() -> bool:
        nonlocal tries
        tries += 1
        replayed, busy = iter(received.copy()), False

        async def receive_again() -> Message:
            if not (message := next(replayed, None)):
                received.append(message := await receive())
            return message

        async def send_unless_busy(message: Message) -> None:
            nonlocal busy
            busy |= message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE and tries < _TRIES
            if not busy:
                await send(message)

        before = _has_collided.set(tries > 1)
        try:
            await app(dict(scope), receive_again, send_unless_busy)
        except Exception:  # Starlette raises an error again after it has answered for it
            if not busy:
                raise
        finally:
            _has_collided.reset(before)
        return busy

    await AsyncRetrying(retry=retry_if_result(bool), wait=wait_random_exponential(0.1, max=2))(was_busy)


def main() -> None:
    processes.end_with_parent()
    gc.disable()  # collecting while hundreds of models are built takes a good part of the start-up
    import uvicorn
    from prefect.server.api.server import create_app

    from tokenloom.service.guards import keep_completed_runs, only_own_pages

    keep_completed_runs()
    _queue_after_a_collision()
    prefect_app = partial(_patiently, create_app()) if sys.argv[2] == "full" else create_app(ephemeral=True)
    app = partial(only_own_pages, prefect_app)
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    listener = socket.socket(fileno=int(sys.argv[1]))
    select.select([listener], [], [])  # the first request says that this server is wanted, and may open the database
    uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on", interface="asgi3")).run([listener])


if __name__ == "__main__":
    main()
