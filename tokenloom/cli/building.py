"""Commands that run flows: `build`, `evaluate` and `serve`."""

import os
import sys
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from tokenloom.cli.options import Json, NoServer, Overrides, RecipeName, Ref, Scale, StoreOption
from tokenloom.cli.output import print_facts, print_json, print_table, say
from tokenloom.cli.stopping import stoppable

if TYPE_CHECKING:
    from tokenloom.lineage.answers import Summary
    from tokenloom.service.serving import Login


def build(
    recipe: RecipeName,
    store: StoreOption = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: one for each core.")] = None,
    no_server: NoServer = False,
    dask: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask scheduler's cluster.")] = None,
    overrides: Overrides = None,
    scale: Scale = 1,
    expect: Annotated[str | None, typer.Option(metavar="FINGERPRINT", help="Publish only if it is this.")] = None,
    as_json: Json = False,
) -> None:
    """Build a recipe, and publish it if the result is new."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # --workers 1 means one core
    with stoppable(), redirect_stdout(sys.stderr):
        from tokenloom.tasks.workers import start_spare

        if workers != 1 and not dask and "tokenloom.flows.launch" not in sys.modules:
            start_spare()
        from tokenloom.cli.progress import showing
        from tokenloom.flows.command import run_command
        from tokenloom.flows.launch import Launch
        from tokenloom.recipe.files import read_recipe
        from tokenloom.tasks.workers import Settings

        checked = read_recipe(recipe, overrides or (), scale)
        launch = Launch.of_build(checked, Settings(store, workers, dask), expect)
        with showing(launch.progress):
            result = run_command(
                launch,
                "build",
                {"recipe": checked, "workers": workers, "dask": dask, "expect": expect},
                server=not no_server,
            )
    if as_json:
        return print_json(result)
    if not result["ref"]:
        return say(result["message"])
    say(f"{'Published' if result['published'] else 'Nothing new: the latest version is'} {result['ref']}\n")
    _print_summary(cast("Summary", result))
    where = f", store={result['store']!r}" if store else ""
    return say(f"\nimport tokenloom\ndata = tokenloom.load({result['ref']!r}{where})\ndata.train.tokens(0, 1024)")


def _print_summary(summary: "Summary") -> None:
    from tokenloom.lineage.card_forms import build_facts

    splits = summary["splits"]
    total = splits["train"]["tokens"]
    rows = [
        [
            source["name"],
            source["tokens"],
            f"{source['tokens'] / total:.1%}",
            source["documents"],
            source["validation"]["tokens"],
            _drops(source["dropped"]),
        ]
        for source in summary["sources"]
    ]
    rows.append(["total", total, "", splits["train"]["documents"], splits["validation"]["tokens"], ""])
    print_table(["source", "train tokens", "share", "documents", "validation tokens", "dropped"], rows)
    say()
    print_facts(build_facts(summary))


def _drops(dropped: dict[str, int]) -> str | None:
    """The counts of dropped rows in a line, with all quality rules as one. `show` and `dropped` part them."""
    counts = Counter[str]()
    for reason, count in dropped.items():
        counts[reason.partition(":")[0]] += count
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count) or None


def evaluate(
    ref: Ref,
    student: Annotated[
        list[str], typer.Option(metavar="MODEL", help="A hub id or a folder. Repeat it to compare each with the first.")
    ],
    teacher: Annotated[str | None, typer.Option(metavar="MODEL", help="A second model, for the KL divergence.")] = None,
    seq_len: Annotated[int | None, typer.Option(min=1, help="Tokens of context. Default: up to 1024.")] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Sequences in each call of a model.")] = 4,
    split: Annotated[str, typer.Option(help="validation or test.")] = "validation",
    store: StoreOption = None,
    no_server: NoServer = False,
    as_json: Json = False,
) -> None:
    """Score Hugging Face models on a version's holdout, or compare them there."""
    asked: dict[str, Any] = {
        "ref": ref,
        "student": student[0] if len(student) == 1 else student,
        "teacher": teacher,
        "seq_len": seq_len,
        "batch_size": batch_size,
        "split": split,
    }
    with stoppable("Stopped. Run the same command to start again."), redirect_stdout(sys.stderr):
        from tokenloom.cli.progress import showing
        from tokenloom.flows.command import run_command
        from tokenloom.flows.launch import Launch
        from tokenloom.flows.scoring import score_models, table
        from tokenloom.tasks.workers import Settings

        launch = Launch(partial(score_models, **asked), Settings(store))
        with showing(launch.progress):
            report = run_command(launch, "evaluate", asked, server=not no_server)
    if as_json:
        return print_json(report)
    if "students" in report:
        return _print_comparison(report, table(report))
    rows = table(report)
    print_table([key.replace("_", " ") for key in rows[0]], [list(row.values()) for row in rows])
    return say(f"\nevaluation fingerprint  {report['fingerprint']}\nreport                  {report['artifact']}")


def _print_comparison(report: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    forms = {"loss": ".4f", "perplexity": ".2f", "bits_per_byte": ".4f", "kl": ".4f"}
    forms |= {"difference": "+.4f", "standard_error": ".4f"}
    cells = [
        [format(value, forms[key]) if isinstance(value, float) else value for key, value in row.items()] for row in rows
    ]
    print_table([key.replace("_", " ") for key in rows[0]], cells)
    say(f"\nA difference is a model's loss less that of {report['students'][0]['name']}, so below 0 is better.")
    say("One within about two standard errors of 0 may be due to which documents were held out.")
    say(f"\nevaluation fingerprint  {report['fingerprint']}")
    for student in report["students"]:
        say(f"report                  {student['artifact']}  {student['name']}")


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

    def ready(login: "Login") -> None:
        say("Deployments: " + ", ".join(entry["name"] for entry in config["deployments"]))
        say(f"The UI is at {login.address}\nIts password is {login.password}\nThat is kept in {login.file}")
        say("Ctrl-C stops it all.")
        sys.stdout.flush()

    with stoppable("Stopped. Finished pieces are kept: serve again, and a run that was cut short goes on from them."):
        from tokenloom.service.deployments import deployments

        config = deployments(file, recipes or [], cron)
        print("Starting Prefect. The first time takes about a minute.", file=sys.stderr)
        from tokenloom.service import serving

        serving.serve(config, store, port, ready, say)
