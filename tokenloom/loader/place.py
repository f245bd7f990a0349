"""Where a loader is in its run, and so which samples its next pass has."""

from collections import deque
from typing import Any

from tokenloom.errors import ResumeError, UsageError
from tokenloom.loader.steps import Steps, pass_stop
from tokenloom.loader.workers import EarlierPass, Worker, WorkerPasses

_BROKEN_OFF = (
    "the last pass over this Loader's workers was broken off, and they had read ahead, so a new pass would repeat or "
    "skip batches. Keep one iterator for the whole run; or call loader.load_state_dict(loader.state_dict(after=batch)) "
    "with the last batch trained on; or use the Loader with no DataLoader around it"
)


class Place:
    """A loader's position in its run.

    A finite loader's passes stop at the multiples of `end`. Those of an evaluation all have the same samples.
    """

    def __init__(self, start: int, global_batch: int, end: int | None, *, evaluates: bool = False) -> None:
        self.end, self.evaluates = end, evaluates
        self.steps = Steps.starting(start, global_batch, end)
        self.is_loaded = False  # from a state
        self.untrained: deque[int] | None = None  # under Lightning: where each batch that it has read ahead begins
        self._start = start
        self._global_batch = global_batch
        self._workers = WorkerPasses()
        self._move(start, pass_is_spent=end is not None and start >= end)

    def _move(self, samples: int, *, pass_is_spent: bool = False, pass_finished: bool = False) -> None:
        self.samples = samples  # given so far
        self._pass_is_spent = pass_is_spent  # the pass to be resumed has nothing left
        self.pass_finished = pass_finished  # a loop has run to the end of the latest pass
        self._has_evaluated = False
        if self.untrained:
            self.untrained.clear()
        self._workers.new_round()
        self._workers.announce(*self._next_pass())

    @property
    def is_untouched(self) -> bool:
        return not (self.evaluates or self.samples or self.is_loaded or self._workers.have_served)

    def _next_pass(self) -> tuple[int, int]:
        """The first sample of the next pass, and the one at which it stops."""
        if self.evaluates:
            return (0 if self._has_evaluated else self.samples), pass_stop(0, self.end)
        stop = self.samples if self._pass_is_spent else pass_stop(self.samples, self.end)
        return self.samples, stop

    def _pass_after(self, earlier: EarlierPass) -> tuple[int, int]:
        if self.evaluates:
            return 0, pass_stop(0, self.end)
        if not earlier.is_whole:
            raise UsageError(_BROKEN_OFF)
        return earlier.stop, pass_stop(earlier.stop, self.end)

    def reached(self) -> int:
        """The samples given so far, with all of any pass that workers have begun."""
        earlier = None if self.end is None else self._workers.latest()
        return earlier.stop if earlier else self.samples

    def begin_pass(self) -> tuple[int, int]:
        """The first sample of a pass in this process, and the one at which it stops."""
        earlier = self._workers.latest()
        start, stop = self._pass_after(earlier) if earlier else self._next_pass()
        self.samples = start
        self._pass_is_spent = False
        self._has_evaluated = self.evaluates
        self._workers.new_round()
        self._workers.announce(*self._next_pass())
        return start, stop

    def give(self, samples: int) -> None:
        """Note that a batch which ends at this sample is about to be given."""
        if self.untrained is not None:
            self.untrained.append(self.samples)
        self.samples, self.pass_finished = samples, False
        self._workers.announce(*self._next_pass())

    def finish_pass(self) -> None:
        self._pass_is_spent, self.pass_finished = False, True
        self._workers.announce(*self._next_pass())

    def begin_worker_pass(self, worker: Worker, resumed: tuple[int, int] | None) -> tuple[int, int]:
        """This worker's first sample, and the one at which the pass stops."""
        first_pass = self._workers.announced() or self._next_pass()
        if resumed:
            start, stop = resumed
        else:
            earlier = self._workers.before(worker)
            start, stop = self._pass_after(earlier) if earlier else first_pass
            start += worker.id * self._global_batch
        self._workers.begin(worker, stop, resumed=bool(resumed))
        if start >= stop:
            self.finish_worker_pass(worker)
        return start, stop

    def finish_worker_pass(self, worker: Worker) -> None:
        self._workers.finish(worker)

    def skip_to_pass(self, number: int) -> None:
        """Move to the start of this pass, but only forwards, and only from between two passes."""
        if self.end is None or self.evaluates:
            return
        earlier = self._workers.latest()
        samples = self._pass_after(earlier)[0] if earlier else self.samples
        between_passes = samples % self.end == 0 or samples == self._start
        if between_passes and number and samples <= number * self.end:
            self._move(number * self.end, pass_finished=True)

    def leave_spent_pass(self) -> None:
        """Move on from a pass that has no batch left, to which a trainer that counts its own batches never returns."""
        if self._pass_is_spent:
            self._move(self.samples, pass_finished=True)

    def take_back_untrained(self) -> None:
        """Move back to the first batch that Lightning has read and not trained on."""
        if self.untrained:
            self._move(self.untrained[0])

    def state(self) -> dict[str, Any]:
        if self._workers.have_served:
            raise ResumeError(
                "this loader's batches came through a DataLoader's workers, so it cannot know how many were consumed: "
                "call state_dict(after=batch), or use torchdata's StatefulDataLoader"
            )
        if self.untrained:
            return {"samples": self.untrained[0]}
        return {"samples": self.samples} | ({"pass_finished": True} if self.pass_finished else {})

    def load(self, samples: int, state: dict[str, Any]) -> None:
        self.steps = Steps.of_state(state).resumed(samples, self._global_batch, self.end)
        self.is_loaded = True
        if self.end is None or samples < self.end:
            self._move(samples)
        elif state["end"] != self.end:  # another run's, which had gone as far as this one is to go
            self._move(samples, pass_is_spent=True)
        else:
            finished = bool(state.get("pass_finished"))
            self._move(samples, pass_is_spent=samples % self.end == 0 and not finished, pass_finished=finished)
