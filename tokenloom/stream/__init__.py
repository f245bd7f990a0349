"""Token batches straight from a source, for experiments that skip the build.

Each function takes an iterable and gives an iterator, and checks its arguments when it is called.
"""

import lazy_loader

# On first use, because the JSON Lines datasets alone need torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
