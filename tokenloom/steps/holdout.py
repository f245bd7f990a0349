"""Parts one source's documents into training and validation, by hash alone, and counts the rows that go to neither."""

from contextlib import ExitStack

import numpy as np

from tokenloom.hashing import json_digest
from tokenloom.steps.job import Job, Step
from tokenloom.steps.sieve import Rules, Sieve
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft, File
from tokenloom.storage.layout import IDS, INDEX, SPLITS
from tokenloom.storage.reasons import Reason
from tokenloom.storage.store import Record

HASHES = "hashes.bin"  # of both splits, where later sources must leave these documents out

Places = list[tuple[int, int]] | None  # each slice's origin and first row; None where a join has applied them


def job(pieces: list[tuple[Artifact, Places]], rules: Rules) -> Job:
    params = {
        "places": [places for _, places in pieces],
        "budget": rules.budget,
        "first_validation_bucket": rules.first_validation_bucket,
        "dedupe": rules.dedupe,
        "without": [[rule.fate.name.lower(), json_digest(rule.identity)] for rule in rules.exclusions],
    }
    return Job(STEP, params, [piece for piece, _ in pieces], lambda: (pieces, rules))


def tables_of(holdout: Artifact, splits: tuple[str, ...] = SPLITS) -> list[File]:
    return [holdout.files[f"{split}.parquet"] for split in splits if f"{split}.parquet" in holdout.files]


def _work(draft: Draft, params: Record, payload: tuple[list[tuple[Artifact, Places]], Rules]) -> Record:
    pieces, rules = payload
    sieve, reasons = Sieve(rules), np.zeros(len(Reason), np.int64)
    totals = {split: {"tokens": 0, "documents": 0, "bytes": 0} for split in SPLITS}
    with ExitStack() as stack:
        writers = {}
        hashes = stack.enter_context(draft.open(HASHES)) if rules.dedupe or not rules.first_validation_bucket else None
        for number, (piece, places) in enumerate(pieces):
            rows = sieve.sift(tables.read_columns(draft.store.files, piece.files[INDEX]))
            fate, held = rows.pop("fate"), rows.pop("held")
            reasons += np.bincount(fate, minlength=len(Reason))
            if hashes:
                hashes.write(rows["hash"][fate == Reason.KEPT].astype("<u8").tobytes())
            rows["piece"] = np.full(len(fate), number, np.uint32)
            rows["offset"] = np.cumsum(rows["length"], dtype=np.int64) - rows["length"]
            if places:
                origins, first_rows = np.array(places, np.int64)[rows["origin"]].T
                rows |= {"origin": origins.astype(np.uint32), "row": rows["row"] + first_rows}
            for split, side in zip(SPLITS, (~held, held), strict=True):
                chosen = {name: column[side & (fate == Reason.KEPT)] for name, column in rows.items()}
                totals[split]["bytes"] += int(chosen.pop("bytes").sum(dtype=np.int64))
                totals[split]["tokens"] += int(chosen["length"].sum(dtype=np.int64))
                totals[split]["documents"] += len(chosen["hash"])
                if (table := tables.to_table(chosen)).num_rows:
                    if split not in writers:
                        file = stack.enter_context(draft.open(f"{split}.parquet"))
                        writers[split] = stack.enter_context(tables.table_writer(file, table.schema))
                    writers[split].write_table(table)
    return totals | {
        "rows": int(reasons.sum()),
        "dropped": {fate.name.lower(): int(reasons[fate]) for fate in Reason if fate != Reason.KEPT and reasons[fate]},
        "pieces": [piece.files[IDS].path if IDS in piece.files else "" for piece, _ in pieces],
    }


STEP = Step("holdout", 2, _work, heavy=False)
