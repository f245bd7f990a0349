"""Versioned token datasets for language-model training.

The public names are listed in `__init__.pyi` and imported on first use, so that a training node loads only what
reading needs.
"""

import lazy_loader

from tokenloom import errors  # noqa: F401  # so that `except tokenloom.errors.RefError` needs no import of its own

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
