"""The hidden-state loss, and the three losses together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tokenloom.distill.kl import CHUNK_ROWS, check_shapes, check_temperature, kl_loss
from tokenloom.errors import UsageError, at_least


@dataclass(frozen=True, kw_only=True)
class Objective:
    temperature: float = 1
    ce_weight: float = 1
    kl_weight: float = 1
    hidden_weight: float = 0
    kl_chunk_rows: int = CHUNK_ROWS

    def __post_init__(self) -> None:
        check_temperature(self.temperature)
        at_least(1, kl_chunk_rows=self.kl_chunk_rows)
        for name in ("ce_weight", "kl_weight", "hidden_weight"):
            if not math.isfinite(weight := getattr(self, name)):
                raise UsageError(f"{name} must be finite, not {weight}")


def weighted_total(losses: Mapping[str, Any], objective: Objective) -> Any:
    """A term whose weight is 0 is left out, so that it cannot turn the total into NaN."""
    weights = {"ce": objective.ce_weight, "kl": objective.kl_weight, "hidden": objective.hidden_weight}
    terms = [weight * losses[name] for name, weight in weights.items() if weight]
    return sum(terms) if terms else 0 * losses["ce"]


def hidden_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """The mean over positions of 1 - cosine similarity, in float32. A zero vector gives 1."""
    check_shapes("hidden states", student, teacher)
    ours, theirs = (torch.nn.functional.normalize(h.float(), dim=-1, eps=1e-8) for h in (student, teacher.detach()))
    return (1 - (ours * theirs).sum(-1)).mean()


def combined_loss(student: Any, teacher: Any, objective: Objective | None = None) -> dict[str, Tensor]:
    """`ce`, `kl`, `hidden` and `total`, from two models' outputs: their `loss`, `logits` and `hidden_states`.

    `hidden` is left out if its weight is 0 and it cannot be worked out.
    """
    objective = objective or Objective()
    logits = [output_field(output, "logits") for output in (student, teacher)]
    losses = {
        "ce": torch.as_tensor(output_field(student, "loss")).float(),
        "kl": kl_loss(logits[0], logits[1], objective.temperature, objective.kl_chunk_rows),
    }
    layers = [
        output_field(output, "hidden_states", needed=bool(objective.hidden_weight)) for output in (student, teacher)
    ]
    both = all(states is not None for states in layers)
    if objective.hidden_weight or (both and layers[0][-1].shape[-1] == layers[1][-1].shape[-1]):
        losses["hidden"] = hidden_loss(layers[0][-1], layers[1][-1])
    return losses | {"total": weighted_total(losses, objective)}


def output_field(output: Any, name: str, *, needed: bool = True) -> Any:
    value = output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
    if value is None and needed:
        raise UsageError(f"a model's output has no {name}: call it with labels and output_hidden_states=True")
    return value
