"""Questions about a store, and its upkeep. They need only the store, and never import Prefect.

Each function returns plain JSON values, typed in `tokenloom.lineage.answers`: what its command prints with `--json`.
"""

from typing import TYPE_CHECKING, Any

from tokenloom.lazy import imported

if TYPE_CHECKING:
    from tokenloom.lineage.comparing import diff
    from tokenloom.lineage.dependents import downstream
    from tokenloom.lineage.describing import card
    from tokenloom.lineage.explaining import explain, explain_step
    from tokenloom.lineage.finding import find
    from tokenloom.lineage.forgetting import forget
    from tokenloom.lineage.graph import upstream
    from tokenloom.lineage.upkeep import gc, remove, tag, verify

__all__ = [
    "card",
    "diff",
    "downstream",
    "explain",
    "explain_step",
    "find",
    "forget",
    "gc",
    "remove",
    "tag",
    "upstream",
    "verify",
]

_HOMES = {
    "comparing": ["diff"],
    "dependents": ["downstream"],
    "describing": ["card"],
    "explaining": ["explain", "explain_step"],
    "finding": ["find"],
    "forgetting": ["forget"],
    "graph": ["upstream"],
    "upkeep": ["gc", "remove", "tag", "verify"],
}


def __getattr__(name: str) -> Any:
    return imported(__name__, _HOMES, name)
