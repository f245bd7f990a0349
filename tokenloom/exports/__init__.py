"""A version's tokens in the formats that other trainers read, and its documents as text."""

import lazy_loader

# `export` comes on first use, so that the command line can list the formats without numpy.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)

ID_FORMATS = ("nanogpt", "llmc", "megatron", "datatrove", "olmo", "pt", "parquet")
FORMATS = (*ID_FORMATS, "text", "jsonl")
__all__.append("FORMATS")
