"""Data for models that train on a mix of raw and compressed bytes. Bad input always raises `UsageError`."""

from tokenloom.bytelevel.batching import batch_range, batch_ranges, pad_batch, size_by_length
from tokenloom.bytelevel.codecs import (
    decode_varint,
    decode_windows,
    encode_varint,
    encode_windows,
    pack_nine_bit,
    split_windows,
    unpack_nine_bit,
)
from tokenloom.bytelevel.probabilities import next_byte_probabilities

__all__ = [
    "batch_range",
    "batch_ranges",
    "decode_varint",
    "decode_windows",
    "encode_varint",
    "encode_windows",
    "next_byte_probabilities",
    "pack_nine_bit",
    "pad_batch",
    "size_by_length",
    "split_windows",
    "unpack_nine_bit",
]
