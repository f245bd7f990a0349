"""A model's distribution over the next byte."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tokenloom.errors import UsageError

if TYPE_CHECKING:
    import torch


def next_byte_probabilities(
    model: Callable[..., Any], inputs: Any, *, floor: float = 0, **options: Any
) -> "torch.Tensor":
    """float32 [batch, time, 256]: the softmax of the first 256 logits. `options` go to the model.

    A probability can underflow to 0, which an entropy coder cannot use; `floor` is the least that any byte then gets.
    """
    import torch

    if not 0 <= floor < 1 / 256:
        raise UsageError(f"floor must be at least 0 and below 1/256, not {floor}")
    ids = torch.as_tensor(list(inputs) if isinstance(inputs, bytes | bytearray) else inputs)
    with torch.no_grad():
        output = model(ids[None] if ids.ndim == 1 else ids, **options)
        logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
        if not isinstance(logits, torch.Tensor):
            raise UsageError(f"the model must give logits, or an output that has them, not {type(output).__name__}")
        if logits.ndim != 3 or logits.shape[-1] < 256:
            raise UsageError(f"the model must give logits of [batch, time, 256 or more], not {list(logits.shape)}")
        if not (logits := logits[..., :256].float()).isfinite().all():
            raise UsageError("the model gave a NaN or an infinity among the logits of the 256 bytes")
        probabilities: torch.Tensor = logits.softmax(-1)
        return probabilities * (1 - 256 * floor) + floor if floor else probabilities
