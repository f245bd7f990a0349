"""PyTorch: one int64 tensor a split."""

from importlib.util import find_spec

from tokenloom.errors import UsageError
from tokenloom.exports.destination import Destination
from tokenloom.exports.reading import copy_ids
from tokenloom.storage.contents import Contents, Span


def check(data: Contents) -> None:
    if not find_spec("torch"):
        raise UsageError("the pt format needs torch: install tokenloom's torch extra")


def write(data: Contents, split: Span, out: Destination) -> None:
    import torch

    wide = out.scratch()  # a mapped file backs the tensor, so that it may be larger than memory
    with out.open(f"{split.name}.pt") as file:
        with wide.open("wb") as widened:
            copy_ids(split, widened, "int64")
        try:
            torch.save(torch.from_file(str(wide), shared=True, size=split.num_tokens, dtype=torch.int64), file)
        except RuntimeError as error:  # how torch reports a failed write
            raise OSError(str(error.__context__ or error)) from error
    wide.unlink()
