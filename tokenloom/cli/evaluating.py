"""`evaluate`."""

import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Annotated, Any

import typer

from tokenloom.cli.options import Json, NoServer, Ref, StoreOption
from tokenloom.cli.output import print_json, print_table, say
from tokenloom.cli.stopping import stoppable


def evaluate(
    ref: Ref,
    student: Annotated[str, typer.Option(metavar="MODEL", help="The model to score: a hub id, or a folder.")],
    teacher: Annotated[str | None, typer.Option(metavar="MODEL", help="A second model, for the KL divergence.")] = None,
    seq_len: Annotated[int | None, typer.Option(min=1, help="Tokens of context. Default: up to 1024.")] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Sequences in each call of a model.")] = 4,
    store: StoreOption = None,
    no_server: NoServer = False,
    as_json: Json = False,
) -> None:
    """Score Hugging Face models on a version's holdout."""
    asked: dict[str, Any] = {
        "ref": ref,
        "student": student,
        "teacher": teacher,
        "seq_len": seq_len,
        "batch_size": batch_size,
    }
    with stoppable("Stopped. Run the same command to start again."), redirect_stdout(sys.stderr):
        from tokenloom.cli.display import showing
        from tokenloom.flows.command import run_command
        from tokenloom.flows.launch import Launch
        from tokenloom.flows.scoring import score_models, table
        from tokenloom.tasks.workers import Settings

        launch = Launch(partial(score_models, **asked), Settings(store))
        with showing(launch.progress):
            report = run_command(launch, "evaluate", asked, server=not no_server)
    if as_json:
        return print_json(report)
    rows = table(report)
    print_table([key.replace("_", " ") for key in rows[0]], [list(row.values()) for row in rows])
    return say(f"\nevaluation fingerprint  {report['fingerprint']}\nreport                  {report['artifact']}")
