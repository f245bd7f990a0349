"""A student against its teacher over some batches, and language models' scores on a split."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tokenloom.distill.kl import kl_loss
from tokenloom.distill.losses import Objective, combined_loss, output_field, weighted_total
from tokenloom.errors import UsageError, one_of

if TYPE_CHECKING:  # the losses need no pyarrow
    from tokenloom.dataset import Split

Arguments = dict[str, torch.Tensor]

_NO_LOSS = -100


class Rows(NamedTuple):
    """A batch of a split's ids."""

    ids: NDArray[np.int64]
    mask: NDArray[np.bool_]  # which of them are trained on
    starts: list[int]  # each row's place in the split

    def predicted_places(self) -> NDArray[np.int64]:
        """The place in the split of each token that counts, row by row. A row's first token is only context."""
        places = np.array(self.starts, np.int64)[:, None] + np.arange(self.ids.shape[1])
        predicted: NDArray[np.int64] = places[:, 1:][self.mask[:, 1:]]
        return predicted


class Scores(NamedTuple):
    """What `score` adds up over a split."""

    sums: dict[str, float]  # each model's loss in nats under its name, `kl`, and the count as `tokens`
    document_tokens: NDArray[np.int64]  # how many of each document's tokens were predicted
    document_nats: NDArray[np.float64]  # the student's loss on them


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

    A loader's batch that knows its documents is scored a document at a time, so none sees another in any model.
    With `mean="batches"` each batch counts the same, whatever its size.
    """
    one_of(["tokens", "batches"], mean=mean)
    objective = objective or Objective()
    sums: dict[str, float] = defaultdict(float)
    weights: dict[str, float] = defaultdict(float)
    count = tokens = 0
    with torch.no_grad(), _evaluating(student, teacher):
        for batch in batches:
            if not (ids := _ids(batch)).numel():
                continue
            # A row's first token has no prediction, and a mask may leave out all others.
            calls = [each for each in _calls(batch, ids) if _predicted(each) or ids.shape[-1] == 1]
            for arguments in calls:
                ours = _call(student, arguments)
                theirs = _moved(_call(teacher, arguments), output_field(ours, "logits").device)
                losses = combined_loss(ours, theirs, objective) | {"teacher_ce": theirs["loss"]}
                del losses["total"]
                for name, loss in losses.items():
                    size = _predicted if name.endswith("ce") else _given
                    weight: float = size(arguments)
                    if mean == "batches":
                        weight = weight / sum(map(size, calls)) if len(calls) > 1 else 1
                    if weight:
                        sums[name] += weight * float(loss)
                        weights[name] += weight
            count += bool(calls)
            tokens += sum(map(_given, calls))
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


def _calls(batch: Any, ids: torch.Tensor) -> list[Arguments]:
    """A model's arguments for the whole batch, or for each document of it. A loader's labels say what counts."""
    edges = getattr(batch, "cu_seqlens", None) if hasattr(batch, "_shifted") else None
    if edges is None and not getattr(batch, "_masked", False):
        return [{"input_ids": ids, "labels": ids}]
    labels = batch.labels
    if batch._shifted:  # the model shifts them itself, so they go back, and a row's first token has none
        labels = labels.roll(1, 1).index_fill(1, labels.new_zeros(1), _NO_LOSS)
    if edges is None:
        return [{"input_ids": ids, "labels": labels[batch.indices >= 0]}]
    flat = {"input_ids": batch.input_ids.flatten(), "labels": labels.flatten()}
    return [{name: each[None, start:end] for name, each in flat.items()} for start, end in pairwise(edges.tolist())]


def _predicted(arguments: Arguments) -> int:
    return int((arguments["labels"][..., 1:] != _NO_LOSS).sum())


def _given(arguments: Arguments) -> int:
    return arguments["input_ids"].numel()


def _call(model: torch.nn.Module, arguments: Arguments) -> Any:
    device = next(model.parameters(), arguments["input_ids"]).device
    with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
        moved = {name: value.to(device) for name, value in arguments.items()}
        return model(**moved, output_hidden_states=True, use_cache=False)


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


def windows(split: "Split", seq_len: int, batch_size: int) -> Iterator[Rows]:
    """Batches of the loader's sequences in order, and then what is left as a shorter one.

    So every token but the first is predicted once.
    """
    whole = max(0, split.num_tokens - 1) // seq_len
    for first in range(0, whole, batch_size):
        start, end = first * seq_len, min(whole, first + batch_size) * seq_len
        ids = split.tokens(start, end + 1).astype(np.int64)
        ids = np.lib.stride_tricks.sliding_window_view(ids, seq_len + 1)[::seq_len].copy()
        yield Rows(ids, np.ones(ids.shape, bool), list(range(start, end, seq_len)))
    if len(tail := split.tokens(whole * seq_len)) > 1:
        yield Rows(tail.astype(np.int64)[None], np.ones((1, len(tail)), bool), [whole * seq_len])


def lone_documents(split: "Split", seq_len: int, batch_size: int) -> Iterator[Rows]:
    """Batches with a row for each document, or for each window of a long one, the longest first.

    Padding comes last in a row, where no causal model lets it change a prediction.
    """
    lengths = split.documents()["length"].to_numpy().astype(np.int64)
    ends = np.cumsum(lengths).tolist()
    rows = [
        (start, min(start + seq_len + 1, end))
        for length, end in zip(lengths.tolist(), ends, strict=True)
        for start in range(end - length, end - 1, seq_len)
    ]
    rows = [(start, end) for start, end in rows if split.mask(start + 1, end).any()]
    rows.sort(key=lambda row: row[0] - row[1])
    for first in range(0, len(rows), batch_size):
        own = rows[first : first + batch_size]
        shape = len(own), own[0][1] - own[0][0]
        ids, mask = np.zeros(shape, np.int64), np.zeros(shape, bool)
        for row, (start, end) in enumerate(own):
            ids[row, : end - start] = split.tokens(start, end)
            mask[row, : end - start] = split.mask(start, end)
        yield Rows(ids, mask, [start for start, _ in own])


def score(
    models: dict[str, Any],
    batches: Iterable[Rows],
    document_ends: NDArray[np.int64],
    vocab_size: int,
    advance: Callable[[int], None],
) -> Scores:
    """Adds up the losses of the tokens that are predicted and trained on."""
    scores = Scores(defaultdict(int), np.zeros(len(document_ends), np.int64), np.zeros(len(document_ends)))
    with torch.no_grad():
        for batch in batches:
            device = models["student"].device
            ids, counted = (torch.from_numpy(each).to(device) for each in (batch.ids, batch.mask[:, 1:]))
            logits = {name: model(input_ids=ids[:, :-1], use_cache=False).logits for name, model in models.items()}
            labels = ids[:, 1:].masked_fill(~counted, _NO_LOSS)
            losses = {name: _token_losses(rows, labels)[batch.mask[:, 1:]] for name, rows in logits.items()}
            for name, each in losses.items():
                scores.sums[name] += float(each.sum())
            owners = document_ends.searchsorted(batch.predicted_places(), "right")
            np.add.at(scores.document_tokens, owners, 1)
            np.add.at(scores.document_nats, owners, losses["student"])
            count = len(owners)
            scores.sums["tokens"] += count
            if "teacher" in logits and count:  # a model's output may be padded past the vocabulary
                student, teacher = (logits[name][..., :vocab_size] for name in ("student", "teacher"))
                if not counted.all():
                    student, teacher = student[counted], teacher[counted]
                scores.sums["kl"] += count * float(kl_loss(student, teacher))
            advance(counted.numel())
    return scores


def _token_losses(logits: torch.Tensor, labels: torch.Tensor) -> NDArray[np.float64]:
    """Each label's loss in nats. It goes a row at a time, since float32 logits are large."""
    rows = [
        torch.nn.functional.cross_entropy(row.float(), targets, reduction="none")
        for row, targets in zip(logits, labels, strict=True)
    ]
    return torch.stack(rows).cpu().numpy().astype(np.float64)
