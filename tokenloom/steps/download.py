"""Keeps a remote piece's documents as zstd Parquet, so that no later build fetches them again."""

from typing import NotRequired, cast

from tokenloom.steps.documents import ESTIMATE, Input, Loaded, PieceParams, RowCounts, read_batches, write_documents
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Draft
from tokenloom.storage.layout import DOCUMENTS


class Params(PieceParams):
    to_join: NotRequired[bool]


def job(piece: Input, barred: list[int], *, to_join: bool) -> Job[Params, RowCounts]:
    """Rows that are yet to be joined are not documents, so none of them is barred, and they are kept apart."""
    params = cast(Params, {**piece.params, **({"to_join": True} if to_join else {})})
    return STEP.job(params, piece.inputs, lambda: (piece.load(), [] if to_join else barred), ESTIMATE)


def _work(draft: Draft, params: Params, given: tuple[Loaded, list[int]]) -> RowCounts:
    batches = read_batches(draft.store.files, *given, keep_surrogates=True)
    return write_documents(
        draft, DOCUMENTS, batches, fields=bool({"keep_fields", "holdout_by"} & params["reading"].keys())
    )


STEP = Step("download", 1, _work, size="piece")
