"""For `holdout.max_tokens`: a piece's holdout again, with only the validation documents that still fit.

Those that do not fit stay at the end of its rows, where the searches for copies find them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tokenloom.steps import holdout
from tokenloom.steps.holdout import HeldOut
from tokenloom.steps.step import Job, Step


def jobs(pieces: Sequence[tuple[Job[Any, Any], HeldOut]], most: int) -> Iterator[tuple[int, Job[Any, Any]]]:
    """For each of a source's pieces that the cap reaches, its number and its job."""
    room = most
    for number, (job, held_out) in enumerate(pieces):
        tokens = held_out.meta["validation"]["tokens"]
        if tokens > room:
            capped = job.rekeyed(room=room)
            yield number, replace(capped, step=STEP, inputs=[*job.inputs, held_out])
        room = max(0, room - tokens)


STEP = Step("cap", 1, holdout.work, size="small")
