"""A version's tokens in the formats that other trainers read."""

import lazy_loader

# `export` comes on first use, so that the command line can list the formats without numpy.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)

FORMATS = ("nanogpt", "llmc", "megatron", "datatrove", "olmo", "pt", "parquet")
__all__.append("FORMATS")
