"""Token batches straight from a source, for experiments that skip the build.

Each function takes an iterable and gives an iterator, and checks its arguments when it is called.
"""

from typing import TYPE_CHECKING, Any

from tokenloom.lazy import imported
from tokenloom.storage.eval_batches import fingerprint
from tokenloom.stream.holdout import bucket, partition
from tokenloom.stream.orders import endless, round_robin, shuffle
from tokenloom.stream.reading import rows
from tokenloom.stream.tokens import batches, encode, eval_batches, shifted, token_blocks

if TYPE_CHECKING:
    from tokenloom.stream.jsonl import JsonlDataset, JsonlStream

__all__ = [
    "JsonlDataset",
    "JsonlStream",
    "batches",
    "bucket",
    "encode",
    "endless",
    "eval_batches",
    "fingerprint",
    "partition",
    "round_robin",
    "rows",
    "shifted",
    "shuffle",
    "token_blocks",
]

_HOMES = {"jsonl": ["JsonlDataset", "JsonlStream"]}  # these alone need torch


def __getattr__(name: str) -> Any:
    return imported(__name__, _HOMES, name)
