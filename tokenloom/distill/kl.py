"""KL divergence between two models' logits, a few rows at a time in both directions.

Autograd would keep every chunk's float32 softmax for the backward pass. This keeps the logits alone, and works each
chunk's gradient out again: T (q - p) / positions.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tokenloom.errors import UsageError, at_least

CHUNK_ROWS = 256


def kl_loss(student: Tensor, teacher: Tensor, temperature: float = 1, chunk_rows: int = CHUNK_ROWS) -> Tensor:
    """T^2 times the mean over positions of KL(teacher || student), in float32. The teacher gets no gradient."""
    check_temperature(temperature)
    at_least(1, chunk_rows=chunk_rows)
    check_shapes("logits", student, teacher)
    loss: Tensor = _ChunkedKl.apply(student, teacher.detach(), float(temperature), chunk_rows)  # type: ignore[no-untyped-call]
    return loss


def check_temperature(temperature: float) -> None:
    if not 0 < temperature < math.inf:
        raise UsageError(f"temperature must be finite and above 0, not {temperature}")


def check_shapes(what: str, student: Tensor, teacher: Tensor) -> None:
    if student.shape != teacher.shape or not student.ndim or not student.numel():
        raise UsageError(
            f"the student's {what} are {list(student.shape)} and the teacher's {list(teacher.shape)}: "
            "they must be the same, and not empty"
        )


class _ChunkedKl(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, student: Tensor, teacher: Tensor, temperature: float, rows: int) -> Tensor:
        context.save_for_backward(student, teacher)
        context.settings = temperature, rows
        room, each = _Room(student, rows, temperature), []
        for ours, theirs in _chunks(rows, student, teacher):
            gaps, log_p = room.apply(torch.log_softmax, ours, theirs)
            torch.sub(log_p, gaps, out=gaps)
            p = log_p.exp_()
            each.append(gaps.masked_fill_(p == 0, 0).mul_(p).sum(-1).masked_fill_(_masked(ours, theirs), 0))
        return torch.cat(each).mean() * temperature**2

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, above: Tensor) -> tuple[Tensor, None, None, None]:
        (student, teacher), (temperature, rows) = context.saved_tensors, context.settings
        gradient, room = torch.empty_like(student), _Room(student, rows, temperature)
        scale = above * (temperature * student.shape[-1] / student.numel())
        for ours, theirs, part in _chunks(rows, student, teacher, gradient):
            q, p = room.apply(torch.softmax, ours, theirs)
            part.copy_(q.sub_(p).mul_(scale)).masked_fill_(_masked(ours, theirs)[:, None], 0)
        return gradient, None, None, None


class _Room:
    """Three float32 chunks, used again for each chunk. The CPU's allocator would hold on to several fresh sets."""

    def __init__(self, logits: Tensor, rows: int, temperature: float) -> None:
        width = logits.shape[-1]
        self._chunks = logits.new_empty((3, min(rows, logits.numel() // width), width), dtype=torch.float32)
        self._temperature = temperature

    def apply(self, softmax: Callable[..., Tensor], student: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
        """Each model's softmax at the temperature, valid until the next call."""
        scaled, ours, theirs = self._chunks[:, : len(student)]
        for logits, result in ((student, ours), (teacher, theirs)):
            scaled.copy_(logits)
            softmax(scaled if self._temperature == 1 else scaled.div_(self._temperature), -1, out=result)
        return ours, theirs


def _masked(student: Tensor, teacher: Tensor) -> Tensor:
    """The positions in which both models mask every logit."""
    return torch.maximum(student.amax(-1), teacher.amax(-1)) == -math.inf


def _chunks(rows: int, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Matching two-dimensional views. Reshaping a slice such as `logits[:, :-1]` would copy all of it."""
    if tensors[0].ndim <= 2 or all(tensor.is_contiguous() for tensor in tensors):
        yield from zip(*(torch.split(tensor.view(-1, tensor.shape[-1]), rows) for tensor in tensors), strict=True)
    else:
        for parts in zip(*(tensor.unbind() for tensor in tensors), strict=True):
            yield from _chunks(rows, *parts)
