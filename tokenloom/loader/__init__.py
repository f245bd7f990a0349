"""What a training node imports. It needs torch, and neither Prefect nor a tokenizer."""

import lazy_loader

# On first use, so that lineage queries can work out an order without torch.
_imported, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    try:
        return _imported(name)
    except ModuleNotFoundError as error:
        raise ImportError(f"the loader needs {error.name}: install tokenloom's torch extra") from error
