"""The embedded server's process. It serves the listening socket that it is handed."""

import gc
import select
import socket
import sys

from tokenloom.tasks import processes


def main() -> None:
    processes.end_with_parent()
    gc.disable()  # collecting while hundreds of models are built takes a good part of the start-up
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=sys.argv[2] != "full")
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    listener = socket.socket(fileno=int(sys.argv[1]))
    select.select([listener], [], [])  # the first request says that this server is wanted, and may open the database
    uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on")).run([listener])


if __name__ == "__main__":
    main()
