"""Which share of the work is this process's, and whether the ranks of its group read the same version."""

import os
import warnings
from typing import TYPE_CHECKING, Union
from weakref import WeakSet

import torch.distributed as distributed
from torch.utils.data import get_worker_info

from tokenloom.errors import UsageError, at_least
from tokenloom.loader import running
from tokenloom.storage.contents import Span
from tokenloom.storage.shards import Shards

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

Group = Union["distributed.ProcessGroup", "DeviceMesh"]

# The usual names of a mesh's dimensions. Along the first kind ranks need different batches, along the second the same.
_DATA_PARALLEL = ("data_parallel", "dp", "dp_replicate", "dp_shard", "ddp", "fsdp", "replicate", "shard")
_MODEL_PARALLEL = ("tensor_parallel", "tp", "pipeline_parallel", "pp", "context_parallel", "cp", "sp")

_compared: WeakSet[Shards] = WeakSet()  # each load has its own
_inherited: WeakSet[object] = WeakSet()  # groups whose connection belongs to a parent process


def is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def resolve_rank(rank: int | None, world_size: int | None, group: Group | None = None) -> tuple[int, int]:
    """The rank and world size given, or the group's, or else this process's own."""
    if group is not None:
        if rank is not None or world_size is not None:
            raise UsageError("give group, or rank and world_size, and not both")
        return _rank_in(group)
    own = _own_rank()
    if world_size is None:
        if not own and os.environ.get("WORLD_SIZE", "1") not in ("", "1"):  # or all ranks would get one's samples
            raise UsageError(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']} and torch.distributed is not running: "
                "call init_process_group first, or give rank and world_size"
            )
        world_size = own[1] if own else 1
    at_least(1, world_size=world_size)
    if rank is None:
        if world_size > 1 and not own:
            raise UsageError(f"world_size is {world_size} and torch.distributed is not running: give rank too")
        rank = own[0] if own and world_size > 1 else 0
    at_least(0, rank=rank)
    if rank >= world_size:
        raise UsageError(f"rank {rank} is outside 0..{world_size - 1}")
    return int(rank), int(world_size)


def _own_rank() -> tuple[int, int] | None:
    """Lightning's data-parallel rank and world size, or else torch.distributed's, if either is running."""
    if (trainer := running.trainer()) and trainer.ranks:
        return trainer.ranks
    return (distributed.get_rank(), distributed.get_world_size()) if is_distributed() else None


def _rank_in(group: Group) -> tuple[int, int]:
    from torch.distributed.device_mesh import DeviceMesh

    if isinstance(group, distributed.ProcessGroup):
        return group.rank(), group.size()
    if not isinstance(group, DeviceMesh) or (coordinates := group.get_coordinate()) is None:
        raise UsageError(f"group must be a process group or a device mesh that this process is in, not {group!r}")
    names = group.mesh_dim_names or ("",) * group.ndim
    if group.ndim > 1 and not set(names) <= {*_DATA_PARALLEL, *_MODEL_PARALLEL}:
        raise UsageError(
            f"cannot tell which of the mesh's dimensions {group.mesh_dim_names} are data-parallel: "
            'give only that one, as in group=mesh["dp"]'
        )
    rank, world_size = 0, 1
    for name, coordinate, size in zip(names, coordinates, group.shape, strict=True):
        if name not in _MODEL_PARALLEL:
            rank = rank * size + coordinate
            world_size = world_size * size
    return rank, world_size


def _group() -> object | None:
    return distributed.group.WORLD if is_distributed() else None


os.register_at_fork(after_in_child=lambda: _inherited.update(filter(None, [_group()])))


def compare_versions(split: Span) -> None:
    """Refuse a version that differs from the one that another rank loaded under the same name.

    The first rank to come leaves its version, and each later one checks its own against that.
    They compare through the group's key-value store. A collective would hang where only some ranks make a loader.
    """
    group = _group()
    contents = split.owner
    if group is None or group in _inherited or get_worker_info() or contents is None or split.shards in _compared:
        return
    name = contents.version.name
    rank = distributed.get_rank()
    fingerprint = contents.splits[split.whole_name].fingerprint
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
