"""Progress on stderr: a live bar on a terminal, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tokenloom.tasks.progress import Progress
from tokenloom.wording import short_count, visible

_LOG_SECONDS = 5


@contextmanager
def showing(progress: Progress) -> Iterator[None]:
    ended = threading.Event()
    thread = threading.Thread(target=_follow, args=(progress, ended), daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _follow(progress: Progress, ended: threading.Event) -> None:
    with ExitStack() as stack:
        draw: Callable[[], None] | None = None
        shown = 0
        while True:
            last = ended.wait(0.2)
            for notice in progress.notices[shown:]:
                print(f"warning: {visible(notice)}", file=sys.stderr)
                shown += 1
            if last:
                break
            draw = draw or (_bar(progress, stack) if sys.stderr.isatty() else _log(progress))
            draw()
    if progress.tokens:
        print(f"{short_count(progress.tokens)} tokens at {short_count(progress.rate)} tokens/s", file=sys.stderr)


def _status(progress: Progress) -> str:
    left = progress.seconds_left
    rate = f"{short_count(progress.rate)} tokens/s  " if progress.tokens else ""
    clock = "" if left is None else f"{int(left // 60)}:{int(left % 60):02} left  "
    return f"{progress.share:4.0%}  {rate}{clock}{visible(progress.doing)}"


def _log(progress: Progress) -> Callable[[], None]:
    due, last = time.monotonic() + 1, ""

    def draw() -> None:
        nonlocal due, last
        if time.monotonic() >= due and (status := _status(progress)) != last:
            due, last = time.monotonic() + _LOG_SECONDS, status
            print(status, file=sys.stderr)

    return draw


def _bar(progress: Progress, stack: ExitStack) -> Callable[[], None]:
    from rich import progress as rich
    from rich.console import Console

    columns = rich.BarColumn(24), rich.TextColumn("{task.description}", markup=False)
    bar = rich.Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    )
    task = stack.enter_context(bar).add_task("", total=1)
    return lambda: bar.update(task, completed=progress.share, description=_status(progress), refresh=True)
