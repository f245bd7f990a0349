"""Which share of the work is this process's, and whether the ranks of its group read the same version."""

import os
import warnings
from weakref import WeakSet

import torch.distributed as distributed
from torch.utils.data import get_worker_info

from tokenloom.errors import UsageError, at_least
from tokenloom.storage.contents import Span
from tokenloom.storage.shards import Shards

_compared: WeakSet[Shards] = WeakSet()  # each load has its own
_inherited: WeakSet[object] = WeakSet()  # groups whose connection belongs to a parent process


def is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def resolve_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size given, or else torch.distributed's."""
    running = is_distributed()
    if world_size is None:
        if not running and os.environ.get("WORLD_SIZE", "1") not in ("", "1"):  # or all ranks would get one's samples
            raise UsageError(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']} and torch.distributed is not running: "
                "call init_process_group first, or give rank and world_size"
            )
        world_size = distributed.get_world_size() if running else 1
    at_least(1, world_size=world_size)
    if rank is None:
        if world_size > 1 and not running:
            raise UsageError(f"world_size is {world_size} and torch.distributed is not running: give rank too")
        rank = distributed.get_rank() if running and world_size > 1 else 0
    at_least(0, rank=rank)
    if rank >= world_size:
        raise UsageError(f"rank {rank} is outside 0..{world_size - 1}")
    return int(rank), int(world_size)


def _group() -> object | None:
    return distributed.group.WORLD if is_distributed() else None


os.register_at_fork(after_in_child=lambda: _inherited.update(filter(None, [_group()])))


def compare_versions(split: Span) -> None:
    """The first rank to come leaves its version, and each later one checks its own against that.

    They compare through the group's key-value store. A collective would hang where only some ranks make a loader.
    """
    group, contents = _group(), split.owner
    if group is None or group in _inherited or get_worker_info() or contents is None or split.shards in _compared:
        return
    name, rank, fingerprint = (
        contents.version.name,
        distributed.get_rank(),
        contents.splits[split.whole_name].fingerprint,
    )
    # torchrun's store outlives the processes that it restarts.
    key = f"tokenloom/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{name}/{split.whole_name}"
    try:
        store = distributed.distributed_c10d._get_default_store()
        loads = store.add(f"{key}/loads/{rank}", 1)
        first = store.compare_set(f"{key}/{loads}", "", f"{rank} {contents.ref} {fingerprint}").decode()
    except RuntimeError as error:  # the rank that held the store may have finished
        warnings.warn(f"cannot check that all ranks loaded {contents.ref}: {error}", stacklevel=4)
    else:
        other_rank, other_ref, other_fingerprint = first.split()
        if other_fingerprint != fingerprint:
            message = (
                f"rank {rank} loaded {contents.ref} ({fingerprint[:12]}), and rank {other_rank} loaded {other_ref} "
                f"({other_fingerprint[:12]}): give every rank the same {name}@vN, or broadcast one rank's data.ref"
            )
            if loads == 1:
                store.add(f"{key}/loads/{rank}", -1)  # so that another try is compared with the same version
                raise UsageError(message)
            # No proof: a rank that has loaded once more than the others looks the same.
            warnings.warn(message, stacklevel=4)
    _compared.add(split.shards)
