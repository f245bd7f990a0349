"""The command line. Commands import what they need as they run, so that `--help` and `ls` start at once."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence

from tokenloom.cli.terminal import print_any_text
from tokenloom.errors import TokenloomError, UsageError
from tokenloom.tasks import processes
from tokenloom.wording import visible


def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:  # the process is ours
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the workers' cores
        sys.setswitchinterval(0.0003)  # the threads that feed the workers must not queue behind Prefect's import
        processes.tune_memory()
        print_any_text()
        atexit.register(gc.freeze)  # which spares the last collection
        warnings.formatwarning = lambda message, *_, **__: f"warning: {visible(str(message))}\n"
    from tokenloom.cli.app import app

    try:
        app(args=None if argv is None else list(argv), prog_name="tokenloom")
    except TokenloomError as error:
        print(f"error: {visible(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        print(f"error: {visible(str(error))}", file=sys.stderr)
        sys.exit(1)
