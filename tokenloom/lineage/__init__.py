"""Questions about a store, and its upkeep. They need only the store, and never import Prefect.

Each function returns plain JSON values, typed in `tokenloom.lineage.answers`: what its command prints with `--json`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
