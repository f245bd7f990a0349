"""Which samples each step of a run had, through all its passes and batch sizes. It needs no torch."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tokenloom.errors import ResumeError, at_least

NEVER = 2**63 - 1  # where an endless pass stops


def pass_stop(sample: int, end: int | None) -> int:
    """Where the pass that holds this sample stops, if the first one stops at `end`."""
    return NEVER if end is None else (sample // end + 1) * end


class Stretch(NamedTuple):
    """Steps at one global batch size. The last step of each pass may have fewer samples."""

    start: int
    stop: int
    global_batch_size: int
    end: int | None  # of the first pass

    def steps_until(self, sample: int) -> int:
        """How many of its steps begin before this sample."""
        first_stop = pass_stop(self.start, self.end)
        if self.end is None or sample <= first_stop:
            return self._steps_for(max(0, sample - self.start))
        passes, rest = divmod(sample - first_stop, self.end)
        return self._steps_for(first_stop - self.start) + passes * self._steps_for(self.end) + self._steps_for(rest)

    def samples_of(self, step: int) -> range:
        first = self.start + step * self.global_batch_size
        first_stop = pass_stop(self.start, self.end)
        if self.end is not None and first >= first_stop:
            passes, rest = divmod(step - self.steps_until(first_stop), self._steps_for(self.end))
            first = first_stop + passes * self.end + rest * self.global_batch_size
        return range(first, min(first + self.global_batch_size, pass_stop(first, self.end), self.stop))

    def _steps_for(self, samples: int) -> int:
        return -(-samples // self.global_batch_size)


@dataclass(frozen=True)
class Steps:
    """All of a run's steps, as a stretch for each global batch size that it has had."""

    earlier: tuple[Stretch, ...]
    present: Stretch  # which never stops

    @classmethod
    def starting(cls, sample: int, global_batch_size: int, end: int | None) -> Self:
        return cls((), Stretch(sample, NEVER, global_batch_size, end))

    @classmethod
    def of_state(cls, state: dict[str, Any]) -> Self:
        if missing := [key for key in ("global_batch_size", "step_zero", "end") if key not in state]:
            raise ResumeError(f"this is not a loader's state: it has no {', '.join(missing)}")
        try:
            earlier = tuple(Stretch(**each) for each in state.get("earlier_steps", ()))
        except TypeError:
            raise ResumeError("this is not a loader's state: its earlier_steps cannot be read") from None
        present = Stretch(state["step_zero"], NEVER, state["global_batch_size"], state["end"])
        for each in (*earlier, present):
            at_least(1, global_batch_size=each.global_batch_size, end=1 if each.end is None else each.end)
            at_least(0, step_zero=each.start, stop=each.stop)
        return cls(earlier, present)

    def state(self) -> dict[str, Any]:
        """The steps' part of a saved state, which does not bind a resumed run.

        `step_zero` is the sample at which the steps of the present batch size begin.
        """
        start, _, size, end = self.present
        earlier = {"earlier_steps": [each._asdict() for each in self.earlier]} if self.earlier else {}
        return {"global_batch_size": size, "step_zero": start, "end": end} | earlier

    def resumed(self, sample: int, global_batch_size: int, end: int | None) -> "Steps":
        """These steps up to a sample, and from there steps of this size."""
        past = [each for each in (*self.earlier, self.present) if each.start < sample]
        future = Stretch(sample, NEVER, global_batch_size, end)
        if not past:
            return Steps((), future)
        last = past.pop()._replace(stop=NEVER)
        between_steps = last.samples_of(last.steps_until(sample)).start == sample
        if between_steps and (last.global_batch_size, last.end) == (global_batch_size, end):
            return Steps(tuple(past), last)
        return Steps((*past, last._replace(stop=sample)), future)

    def until(self, sample: int) -> int:
        """How many steps begin before this sample."""
        return sum(each.steps_until(min(sample, each.stop)) for each in (*self.earlier, self.present))

    def find(self, step: int) -> tuple[range, int]:
        """A step's samples, and its global batch size, which counts any padding."""
        for each in self.earlier:
            if step < (count := each.steps_until(each.stop)):
                return each.samples_of(step), each.global_batch_size
            step -= count
        return self.present.samples_of(step), self.present.global_batch_size

    def in_passes_begun(self, consumed: int) -> int:
        """How many steps there are up to the end of the pass that gave the latest of so many samples."""
        earliest = self.present.start - 1 if self.earlier else self.present.start
        latest = max(consumed - 1, earliest)
        return self.until(pass_stop(latest, self.present.end))
