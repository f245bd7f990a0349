"""Which share of the work is this process's."""

import os

import torch

from tokenloom.errors import UsageError, at_least


def resolve_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size given, or else torch.distributed's."""
    running = torch.distributed.is_available() and torch.distributed.is_initialized()
    if world_size is None:
        if not running and os.environ.get("WORLD_SIZE", "1") not in ("", "1"):  # or all ranks would get one's samples
            raise UsageError(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']} and torch.distributed is not running: "
                "call init_process_group first, or give rank and world_size"
            )
        world_size = torch.distributed.get_world_size() if running else 1
    at_least(1, world_size=world_size)
    if rank is None:
        if world_size > 1 and not running:
            raise UsageError(f"world_size is {world_size} and torch.distributed is not running: give rank too")
        rank = torch.distributed.get_rank() if running and world_size > 1 else 0
    at_least(0, rank=rank)
    if rank >= world_size:
        raise UsageError(f"rank {rank} is outside 0..{world_size - 1}")
    return int(rank), int(world_size)
