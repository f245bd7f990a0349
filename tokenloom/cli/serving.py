"""`serve`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tokenloom.cli.options import StoreOption
from tokenloom.cli.output import say
from tokenloom.cli.stopping import stoppable


def serve(
    recipes: Annotated[
        list[str] | None, typer.Argument(metavar="[RECIPE]...", help="Recipes to build on the schedule.")
    ] = None,
    cron: Annotated[str | None, typer.Option(help="The recipes' schedule, in UTC. Default: 0 2 * * *.")] = None,
    file: Annotated[
        Path | None, typer.Option("--deployments", metavar="FILE", help="Your own deployments, in Prefect's format.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1. 0 takes a free one.")] = 4200,
    store: StoreOption = None,
) -> None:
    """Run scheduled builds, with a Prefect server, worker and UI."""

    def ready(address: str) -> None:
        say("Deployments: " + ", ".join(entry["name"] for entry in config["deployments"]))
        say(f"The UI is at {address}\nCtrl-C stops it all.")
        sys.stdout.flush()

    with stoppable("Stopped. Finished pieces are kept: serve again, and a run that was cut short goes on from them."):
        from tokenloom.flows.deployments import deployments

        config = deployments(file, recipes or [], cron)
        print("Starting Prefect. The first time takes about a minute.", file=sys.stderr)
        from tokenloom.flows import service

        service.serve(config, store, port, ready, say)
