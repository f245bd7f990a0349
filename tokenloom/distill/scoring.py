"""Scores language models on a split. Every token but the first is predicted once, those of a short last window too."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tokenloom.distill.kl import kl_loss
from tokenloom.storage.dataset import Split


def windows(split: Split, seq_len: int, batch_size: int) -> Iterator[NDArray[np.int64]]:
    """Batches of the loader's sequences in order, and then what is left as a shorter one."""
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
