"""A request to `serve` whose write to SQLite collides with another's."""

SCRIPT = """
import asyncio, sqlite3
from contextlib import suppress

import sqlalchemy as sa
from prefect.server.database.configurations import AioSqliteConfiguration
from tokenloom.service import embedded_main

other = sqlite3.connect("a.db", timeout=0, isolation_level=None)
other.executescript("PRAGMA journal_mode = WAL; CREATE TABLE runs (name)")
database = AioSqliteConfiguration("sqlite+aiosqlite:///a.db")


async def app(scope, receive, send):
    async with await database.session(await database.engine()) as session:
        try:
            async with database.begin_transaction(session):
                await session.execute(sa.text("SELECT * FROM runs"))
                with suppress(sqlite3.OperationalError):
                    other.execute("INSERT INTO runs VALUES ('other')")
                await session.execute(sa.text("INSERT INTO runs VALUES ('mine')"))
            await send({"status": 201})
        except sa.exc.OperationalError:
            await send({"status": 503})


async def main():
    async def send(message):
        print(message["status"])

    await embedded_main._patiently(app, {"type": "http"}, None, send)
    await (await database.engine()).dispose()


embedded_main._queue_after_a_collision()
asyncio.run(main())
print(*(name for [name] in other.execute("SELECT name FROM runs")))
"""


def test_a_request_gets_its_turn_though_another_writes_whenever_it_can(project):
    outcome = project.python("-c", SCRIPT, PREFECT_HOME=project.folder / "prefect")
    assert outcome.out.split() == ["201", "other", "mine"], outcome.err
