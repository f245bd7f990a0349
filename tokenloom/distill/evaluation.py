"""A student against its teacher over some batches, and language models' scores on a split."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from tokenloom.distill.kl import kl_loss
from tokenloom.distill.losses import Objective, combined_loss, output_field, weighted_total
from tokenloom.errors import UsageError, one_of

if TYPE_CHECKING:  # the losses need no pyarrow
    from tokenloom.storage.dataset import Split


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 30))


def evaluate(
    student: torch.nn.Module,
    teacher: torch.nn.Module,
    batches: Iterable[Any],
    objective: Objective | None = None,
    *,
    mean: Literal["tokens", "batches"] = "tokens",
) -> dict[str, float]:
    """Mean losses and perplexities. A batch is ids, a mapping with `input_ids`, or a loader's batch.

    With `mean="batches"` each batch counts the same, whatever its size.
    """
    one_of(["tokens", "batches"], mean=mean)
    objective = objective or Objective()
    sums: dict[str, float] = defaultdict(float)
    weights: dict[str, float] = defaultdict(float)
    count = tokens = 0
    with torch.no_grad(), _evaluating(student, teacher):
        for ids in filter(torch.Tensor.numel, map(_ids, batches)):
            ours = _call(student, ids)
            theirs = _moved(_call(teacher, ids), output_field(ours, "logits").device)
            losses = combined_loss(ours, theirs, objective) | {"teacher_ce": theirs["loss"]}
            del losses["total"]
            predicted = ids.numel() - ids.numel() // ids.shape[-1]  # a row's first token has no prediction
            for name, loss in losses.items():
                if weight := 1 if mean == "batches" else predicted if name.endswith("ce") else ids.numel():
                    sums[name] += weight * float(loss)
                    weights[name] += weight
            count, tokens = count + 1, tokens + ids.numel()
    if not weights["ce"]:
        raise UsageError("there is no batch to evaluate, or none with a token to predict")
    means = {name: total / weights[name] for name, total in sums.items()}
    means["total"] = weighted_total(means, objective)
    means["student_ce"] = means.pop("ce")
    perplexities = {f"{model}_ppl": perplexity(means[f"{model}_ce"]) for model in ("student", "teacher")}
    return means | perplexities | {"eval_batches": count, "eval_tokens": tokens}


def _moved(output: Any, device: torch.device) -> dict[str, Any]:
    """What the losses need of the teacher's output, on the student's device."""
    layers = output_field(output, "hidden_states", needed=False)
    return {
        "loss": output_field(output, "loss"),
        "logits": output_field(output, "logits").to(device),
        "hidden_states": None if layers is None else [layers[-1].to(device)],
    }


def _ids(batch: Any) -> torch.Tensor:
    if hasattr(batch, "input_ids") and isinstance(getattr(batch, "indices", None), torch.Tensor):
        return torch.as_tensor(batch.input_ids[batch.indices >= 0])  # without its rows of padding
    return torch.as_tensor(batch["input_ids"] if isinstance(batch, Mapping) else batch)


def _call(model: torch.nn.Module, ids: torch.Tensor) -> Any:
    ids = ids.to(next(model.parameters(), ids).device)
    with torch.autocast(ids.device.type, torch.bfloat16, enabled=ids.is_cuda):
        return model(input_ids=ids, labels=ids, output_hidden_states=True, use_cache=False)


@contextmanager
def _evaluating(*models: torch.nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for model in models for module in model.modules()]
    try:
        for model in models:
            model.eval()
        yield
    finally:
        for module, training in modes:  # one by one, since some parts may have been frozen in evaluation mode
            module.training = training


def windows(split: "Split", seq_len: int, batch_size: int) -> Iterator[NDArray[np.int64]]:
    """Batches of the loader's sequences in order, and then what is left as a shorter one.

    So every token but the first is predicted once.
    """
    whole = max(0, split.num_tokens - 1) // seq_len
    for first in range(0, whole, batch_size):
        ids = split.tokens(first * seq_len, min(whole, first + batch_size) * seq_len + 1).astype(np.int64)
        yield np.lib.stride_tricks.sliding_window_view(ids, seq_len + 1)[::seq_len].copy()
    if len(tail := split.tokens(whole * seq_len)) > 1:
        yield tail.astype(np.int64)[None]


def score(
    models: dict[str, Any], batches: Iterator[NDArray[np.int64]], vocab_size: int, advance: Callable[[int], None]
) -> dict[str, float]:
    """Sums over the predicted tokens, in nats: each model's loss under its name, `kl`, and the count as `tokens`."""
    sums: dict[str, float] = defaultdict(int)
    with torch.no_grad():
        for batch in batches:
            ids = torch.from_numpy(batch).to(models["student"].device)
            logits = {name: model(input_ids=ids[:, :-1], use_cache=False).logits for name, model in models.items()}
            for name, rows in logits.items():
                for row, targets in zip(rows, ids[:, 1:], strict=True):  # a row at a time: float32 logits are large
                    sums[name] += float(torch.nn.functional.cross_entropy(row.float(), targets, reduction="sum"))
            sums["tokens"] += (count := ids[:, 1:].numel())
            if "teacher" in logits:  # a model's output may be padded past the vocabulary
                student, teacher = (logits[name][..., :vocab_size] for name in ("student", "teacher"))
                sums["kl"] += count * float(kl_loss(student, teacher))
            advance(count)
    return dict(sums)
