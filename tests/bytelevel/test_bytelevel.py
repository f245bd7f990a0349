import base64
import contextlib
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tokenloom import bytelevel
from tokenloom.errors import SourceError, UsageError


@given(st.integers(0, 2**64 - 1))
def test_varints_round_trip(value):
    data = bytelevel.encode_varint(value)
    assert len(data) == max(1, -(-value.bit_length() // 7))
    assert bytelevel.decode_varint(b"\xff" + data + b"\xff", 1) == (value, 1 + len(data))


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200)), max_size=8), st.integers(0, 5))
def test_windows_round_trip_and_cover_the_data(pairs, tail):
    edges = list(itertools.accumulate(itertools.chain(*pairs), initial=0))
    starts, lengths = edges[1::2], [length for _, length in pairs]
    assert bytelevel.decode_windows(bytelevel.encode_windows(starts, lengths)) == (starts, lengths)
    data = bytes(number % 251 for number in range(edges[-1] + tail))
    spans = bytelevel.split_windows(data, starts, lengths)
    assert b"".join(span for span, _ in spans) == data
    assert [span for span, flag in spans if flag] == [data[a : a + n] for a, n in zip(starts, lengths, strict=True)]


@given(st.lists(st.integers(0, 511), max_size=40))
def test_nine_bit_values_are_the_digits_of_one_number(values):
    number = sum(value << 9 * at for at, value in enumerate(values))
    data = bytelevel.pack_nine_bit(values)
    assert data == number.to_bytes(-(-9 * len(values) // 8), "little")
    assert bytelevel.unpack_nine_bit(data, strict=True).tolist() == values


@given(st.binary(max_size=40))
def test_any_bytes_decode_or_raise_our_error(data):
    number = int.from_bytes(data, "little")
    assert bytelevel.unpack_nine_bit(data).tolist() == [number >> 9 * at & 511 for at in range(8 * len(data) // 9)]
    with contextlib.suppress(UsageError):
        assert bytelevel.pack_nine_bit(bytelevel.unpack_nine_bit(data, strict=True)) == data
    with contextlib.suppress(UsageError):
        assert bytelevel.decode_varint(data)[0] < 2**64
    for text in (data, base64.b64encode(data), data.decode("latin-1")):
        try:
            windows = bytelevel.decode_windows(text)
        except UsageError:
            continue
        assert bytelevel.decode_windows(bytelevel.encode_windows(*windows)) == windows


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bytelevel.encode_varint(-1), "at least 0"),
        (lambda: bytelevel.encode_varint(2**64), "64 bits"),
        (lambda: bytelevel.decode_varint(b"\x80"), "cut short"),
        (lambda: bytelevel.decode_varint(b"\xff" * 9 + b"\x02"), "over 64 bits"),
        (lambda: bytelevel.decode_varint(b"\xff" * 10**7), "over 64 bits"),
        (lambda: bytelevel.decode_varint("a"), "must be bytes"),
        (lambda: bytelevel.split_windows("a", [], []), "must be bytes"),
        (lambda: bytelevel.size_by_length(4, [(None, None)]), "divisor"),
        (lambda: bytelevel.next_byte_probabilities(lambda ids: (ids,), b"a"), "not tuple"),
        (lambda: bytelevel.encode_windows([0, 1], [2, 1]), "in order"),
        (lambda: bytelevel.encode_windows([0], []), "1 starts and 0 lengths"),
        (lambda: bytelevel.decode_windows("A"), "base64"),
        (lambda: bytelevel.decode_windows("AA=="), "no length"),
        (lambda: bytelevel.split_windows(b"ab", [1], [2]), "past the data"),
        (lambda: bytelevel.pack_nine_bit([0, 512]), "value 1 is 512"),
        (lambda: bytelevel.pack_nine_bit([1.5]), "whole numbers"),
        (lambda: bytelevel.unpack_nine_bit(b"\x00\x02", strict=True), "padding"),
        (lambda: bytelevel.batch_range([1], -1, lambda length: 1), "start"),
        (lambda: bytelevel.batch_range([1], 0, lambda length: 0), "size"),
        (lambda: bytelevel.next_byte_probabilities(lambda ids: torch.zeros(1, 1, 255), b"a"), "256 or more"),
        (lambda: bytelevel.next_byte_probabilities(lambda ids: torch.full((1, 1, 256), torch.nan), b"a"), "NaN"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_a_long_window_never_joins_a_large_batch():
    size, lengths = bytelevel.size_by_length(4, [(8, 1), (None, 4)]), [1, 99, 1, 1]
    assert list(bytelevel.batch_ranges(lengths, size)) == [(0, 1), (1, 2), (2, 4)]
    assert list(bytelevel.batch_ranges(lengths, size, bisect=True)) == [(0, 4)]
    assert bytelevel.pad_batch([])[0].shape == (0, 0)


def test_a_floor_leaves_no_byte_impossible():
    logits = (
        torch.zeros(1, 1, 300).index_fill(-1, torch.tensor([7]), 1000).index_fill(-1, torch.tensor([299]), torch.nan)
    )
    assert bytelevel.next_byte_probabilities(lambda ids: logits, b"a").min() == 0
    floored = bytelevel.next_byte_probabilities(lambda ids: logits, b"a", floor=1e-6)
    assert (floored.min().item(), floored.sum().item()) == pytest.approx((1e-6, 1))


def test_nine_bit_rows_build_like_any_others(project):
    rows = [[1, 511, 256], [0], list(range(300, 320))]
    packed = [{"data": base64.b64encode(bytelevel.pack_nine_bit(row)).decode()} for row in rows]
    source = {"path": project.jsonl("a.jsonl", packed), "ids_field": "data", "ids_encoding": "nine_bit"}
    data = project.dataset(source, tokenizer="nine_bit")
    assert data.train.tokens().tolist() == [value for row in rows for value in (*row, 512)]
    listed = {"path": project.jsonl("b.jsonl", [{"ids": row} for row in rows]), "ids_field": "ids"}
    assert project.dataset(listed, tokenizer="nine_bit").fingerprint == data.fingerprint
    assert "line 1 has the id 511" in project.refusal(SourceError, source, tokenizer="bytes")
    project.jsonl("a.jsonl", [*packed, {"data": "not base64"}])
    assert "line 4 has ids that cannot be decoded" in project.refusal(SourceError, source, tokenizer="nine_bit")
