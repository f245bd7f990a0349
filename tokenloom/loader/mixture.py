"""Splits that are mixed while training, by weights that may change from stage to stage. It needs no torch."""

from collections.abc import Mapping
from fractions import Fraction
from numbers import Integral
from typing import TypedDict

from tokenloom.dataset import Split, span_of
from tokenloom.errors import UsageError, at_least, suggestion
from tokenloom.loader.order import LongDocuments, Order, Windows, windows_of
from tokenloom.loader.schedule import LAST_SAMPLE, Schedule, Shares
from tokenloom.loader.unseen import held_out_of
from tokenloom.storage.contents import Span

Weights = Mapping[str, float]


class PartPlan(TypedDict):
    """What one part of a mixture gives to a run."""

    samples: int
    tokens: int
    epochs: float
    runs_out_at: int | None  # the sample at which it would pass its max_epochs, if that is among those planned


class Mixture:
    """Several splits with their weights, which a `Loader` or `Sequences` takes instead of one split.

    Args:
        parts: Splits of any versions with one tokenizer, by name.
        weights: Each part's share of the sequences. A part that is not named gives nothing.
        stages: Instead, the weights from each of these samples on. The first is 0.
        max_epochs: For all parts or by name, the most epochs that one may give. Past that, the loader raises an error.
    """

    def __init__(
        self,
        parts: Mapping[str, Split],
        weights: Weights | None = None,
        *,
        stages: Mapping[int, Weights] | None = None,
        max_epochs: float | Weights | None = None,
    ) -> None:
        if not isinstance(parts, Mapping) or not parts or not all(isinstance(name, str) for name in parts):
            raise UsageError('parts must name one or more splits, as in {"web": data.train}')
        for name, part in parts.items():
            if not isinstance(part, Split):
                raise UsageError(f'part "{name}" must be a split, such as data.train, not a {type(part).__name__}')
        if (weights is None) == (stages is None):
            raise UsageError("give a mixture weights or stages, and not both")
        self.parts: Mapping[str, Split] = dict(parts)
        self.names: list[str] = list(parts)
        _refuse_other_tokenizers({name: span_of(part) for name, part in parts.items()})
        self._stages = self._read_stages({0: weights} if stages is None else stages)
        limits = max_epochs if isinstance(max_epochs, Mapping) else dict.fromkeys(parts, max_epochs)
        self._max_epochs = {} if max_epochs is None else self._numbers("max_epochs", limits)

    def __repr__(self) -> str:
        return f"<Mixture of {', '.join(self.names)}, in {len(self._stages)} stage(s)>"

    def plan(
        self, seq_len: int, samples: int, *, windows: Windows = "shared", long_documents: LongDocuments = "split"
    ) -> dict[str, PartPlan]:
        """What each part gives to the first so many samples."""
        at_least(0, samples=samples)
        schedule = Schedule(self.names, self._stages)
        plans = {}
        for number, (name, count) in enumerate(zip(self.names, schedule.counts(int(samples)), strict=True)):
            order = Order(span_of(self.parts[name]), seq_len, 0, "none", windows_of(windows, long_documents), False)
            epoch = order.count
            fill = order.packing.counts["fill"] if order.is_packed else 1
            last = None
            if name in self._max_epochs:
                most = int(self._max_epochs[name] * epoch)
                last = schedule.runs_out_at(number, most) if count > most else None
            plans[name] = PartPlan(
                samples=count, tokens=round(count * seq_len * fill), epochs=count / epoch, runs_out_at=last
            )
        return plans

    def validation(self) -> "Mixture":
        """The same mixture of each part's held-out documents, less those that another part trains on."""
        held = held_out_of({name: span_of(part) for name, part in self.parts.items()})
        return Mixture({name: Split(span) for name, span in held.items()}, stages=self._stages)  # type: ignore[arg-type]

    def _read_stages(self, stages: Mapping[int, Weights | None]) -> dict[int, Shares]:
        if not isinstance(stages, Mapping) or not all(isinstance(n, Integral) and 0 <= n < LAST_SAMPLE for n in stages):
            raise UsageError('stages must go from whole sample numbers to weights, as in {0: {"web": 1}}')
        if 0 not in stages:
            raise UsageError("the first stage must begin at sample 0")
        read: dict[int, Shares] = {}
        for first in sorted(stages):
            what = f"the weights from sample {first:,}"
            weights = self._numbers(what, stages[first])
            if not (total := sum(weights.values())):
                raise UsageError(f"{what} are all 0")
            shares = {name: weight / total for name, weight in weights.items() if weight}
            if not read or shares != read[max(read)]:  # a stage that changes nothing is none
                read[int(first)] = shares
        return read

    def _numbers(self, what: str, given: object) -> dict[str, Fraction]:
        """Read a number for each named part, exactly as it is written, so that 0.1 and 0.3 are as 1 and 3."""
        if not isinstance(given, Mapping):
            raise UsageError(f'{what} must go by the parts\' names, as in {{"{self.names[0]}": 1}}')
        numbers = {}
        for name, value in given.items():
            if name not in self.parts:
                raise UsageError(f'{what}: there is no part "{name}"{suggestion(str(name), self.names)}')
            try:
                numbers[name] = Fraction(str(value))
                if numbers[name] < 0:
                    raise ValueError
            except (ValueError, ZeroDivisionError):
                raise UsageError(f'{what}: "{name}" needs a finite number from 0, not {value!r}') from None
        return numbers


def stages_of(mixture: Mixture) -> dict[int, Shares]:
    return mixture._stages


def max_epochs_of(mixture: Mixture) -> dict[str, Fraction]:
    return mixture._max_epochs


def _refuse_other_tokenizers(spans: dict[str, Span]) -> None:
    """Refuse parts whose tokenizers differ. Plain token files name none, so only their ids' type is compared."""
    (first, one), *others = sorted(spans.items(), key=lambda part: not part[1].owner)
    for name, other in others:
        if one.owner and other.owner:
            ours, theirs = one.owner.tokenizer, other.owner.tokenizer
            if (ours["digest"], ours["vocab_size"]) != (theirs["digest"], theirs["vocab_size"]):
                raise UsageError(
                    f'part "{first}" has the tokenizer {ours["name"]} ({ours["digest"][:12]}), and part "{name}" has '
                    f"{theirs['name']} ({theirs['digest'][:12]}): build them with the same one"
                )
        if one.dtype != other.dtype:
            raise UsageError(f'part "{first}" has {one.dtype} ids, and part "{name}" {other.dtype}: they cannot mix')
