"""The one search behind `dedupe`, `near_dedupe`, `fresh_from`, validation-only sources and `other_side`.

A document has keys: its hash, and the bands of its sketch. The search asks who had each key first, in three stages:

    keys      a group of pieces writes its keys, sorted
    firsts    a range of keys finds each one's first holders, and so the documents that must go
    verdicts  a group of pieces collects what the ranges found

`runs.py` has the sorted files that pass between them, and `flows/searching.py` starts the jobs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.store import Record

Work = Callable[[Draft], Record]


def job(stage: str, params: Mapping[str, Any], inputs: Sequence[Artifact], work: Work) -> Job[Record, Record]:
    """A job of one stage. `params` and `inputs` must hold all that `work` depends on, and `work` is pickled."""
    return STEP.job({"stage": stage, **params}, inputs, lambda: work, "run")


def _work(draft: Draft, params: Record, work: Work) -> Record:
    return work(draft)


STEP = Step("search", 1, _work)
