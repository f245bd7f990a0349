"""What a dropped document's signals fell short of: a rule of `language` or `quality`, or `take: best`'s cut-off."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.curation.conditions import parse
from tokenloom.errors import RecipeError
from tokenloom.lineage.answers import Failure
from tokenloom.storage.holdouts import HeldOutPiece
from tokenloom.storage.signals import Value
from tokenloom.storage.tables import bytes_to_arrow, to_arrow, to_table


class CutOff(NamedTuple):
    rank_by: str
    value: float

    def values(self, signals: pa.Table) -> NDArray[np.float64]:
        """Each row's `rank_by`, or NaN where it has none."""
        expression = parse(self.rank_by, "number")
        return expression.numbers([signals[use.field] for use in expression.uses], signals.num_rows)


def rules_in(piece: HeldOutPiece) -> dict[str, str]:
    """The condition behind each reason, as the piece was screened."""
    return dict(piece.screened.params["rules"]) if piece.screened else {}


def cut_off_of(piece: HeldOutPiece) -> CutOff | None:
    """The cut-off of a piece's source under `take: best`, if the budget left anything out."""
    source = next(each for each in piece.dataset.artifact.meta["sources"] if each["name"] == piece.source)
    value = source.get("cut_off")
    return CutOff(piece.screened.params["rank_by"], value) if piece.screened and value is not None else None


def failure(piece: HeldOutPiece, reason: str, signals: dict[str, Value]) -> Failure | None:
    """The rule that a document failed, with its values. None if the reason is not about signals, or it has none."""
    if not signals:
        return None
    if rule := rules_in(piece).get(reason):
        return Failure(rule=rule, values={name: signals.get(name) for name in fields_of(rule)})
    if reason == "not_taken" and (cut_off := cut_off_of(piece)):
        row = to_table({name: _column(value) for name, value in signals.items()})
        value = float(cut_off.values(row)[0])
        sign = ">" if value == cut_off.value else ">="  # ties go by hash, and this one lost
        rule = f"{cut_off.rank_by} {sign} {cut_off.value!r}"
        return Failure(rule=rule, values={cut_off.rank_by: value if np.isfinite(value) else None})
    return None


def fields_of(rule: str) -> list[str]:
    try:
        return parse(rule).fields
    except RecipeError:  # an earlier release may have let through what is refused now
        return []


def _column(value: Value) -> pa.Array:
    if value is None:
        return pa.nulls(1)
    return bytes_to_arrow([value.encode()], text=True) if isinstance(value, str) else to_arrow(np.array([value]))
