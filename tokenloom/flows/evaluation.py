"""The flow that scores models."""

from functools import partial
from pathlib import Path
from typing import Any

from prefect.artifacts import create_table_artifact

from tokenloom.flows.awaiting import await_run
from tokenloom.flows.launch import Launched
from tokenloom.flows.places import existing_store
from tokenloom.flows.scoring import score_models, table
from tokenloom.flows.served import served_flow
from tokenloom.tasks.reporting import artifact_key
from tokenloom.tasks.run import Settings


@served_flow(name="tokenloom-evaluate", flow_run_name="evaluate {ref}")
def evaluate(
    ref: str,
    student: str,
    teacher: str | None = None,
    *,
    seq_len: int | None = None,
    batch_size: int = 4,
    store: str | Path | None = None,
) -> dict[str, Any]:
    """Score Hugging Face models on a version's holdout, overall and for each source.

    Args:
        ref: The version, such as web-mix@v3.
        student: The model to score: a hub id, or a folder.
        teacher: A second model, to score too and to measure the student's KL divergence from.
        seq_len: Tokens of context. Empty means 1024, or less if a model takes less.
        batch_size: Sequences in each call of a model.
        store: The store's folder or URL. Empty means TOKENLOOM_STORE, or else the user's data directory.
    """
    existing_store(store)
    work = partial(score_models, ref=ref, student=student, teacher=teacher, seq_len=seq_len, batch_size=batch_size)
    key = artifact_key(ref.partition("@")[0], "evaluation")
    return await_run(
        partial(Launched, work, Settings(store)),
        lambda result, _: create_table_artifact(table(result), key, result["message"]),
    )
