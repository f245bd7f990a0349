"""Whether a model keeps the documents of a row apart."""

from typing import Any

import torch

from tokenloom.errors import UsageError
from tokenloom.loader.batch import apart

_ROWS = 2  # flash attention finds the edges of a single row in another way
_LENGTH = 8  # of each of a row's two documents


def check_model(model: torch.nn.Module) -> None:
    """Refuse a Hugging Face model in which a document of `model(**batch)` sees the one before it.

    It runs one small batch forwards and backwards, and leaves the weights, their gradients and the modes as they were.
    """
    name = type(model).__name__
    if not hasattr(model, "get_input_embeddings"):
        raise UsageError(f"{name} has no get_input_embeddings: check a Hugging Face model, before anything wraps it")
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            influence = _influence_on_second_document(model.eval())
    finally:
        for module, training in modes:
            module.training = training
    first, second = influence[:, :_LENGTH], influence[:, _LENGTH:]
    if not influence.isfinite().all() or not second.any():
        raise UsageError(f"cannot tell whether {name} keeps documents apart: its gradients are zero or not finite")
    if first.any():
        raise UsageError(
            f"{name} lets a document see those before it in its row, so packed rows and documents=True do not keep "
            "them apart: train it on one document a row, such as those of `tokenloom export --format parquet`"
        )


def _influence_on_second_document(model: Any) -> torch.Tensor:
    """The gradient of its loss at each token's embedding. Across an edge it is exactly 0: no tolerance is needed."""
    embeddings = model.get_input_embeddings()
    probes = []

    def add_probe(module: torch.nn.Module, inputs: Any, output: torch.Tensor) -> torch.Tensor:
        probes.append(torch.zeros_like(output, requires_grad=True))
        return output + probes[-1]

    places = torch.arange(_ROWS * 2 * _LENGTH, device=embeddings.weight.device).view(_ROWS, -1)
    ids = (places + 3) % len(embeddings.weight)  # the first few are often padding
    edges = _LENGTH * torch.arange(2 * _ROWS + 1, dtype=torch.int32, device=ids.device)
    with embeddings.register_forward_hook(add_probe):
        logits = model(input_ids=ids, **apart(places % _LENGTH, edges, _LENGTH)).logits
    predicted = logits[:, _LENGTH:-1].flatten(0, 1).float()
    targets = ids[:, _LENGTH + 1 :].flatten()
    loss = torch.nn.functional.cross_entropy(predicted, targets.to(predicted.device))
    return torch.autograd.grad(loss, probes[0])[0]
