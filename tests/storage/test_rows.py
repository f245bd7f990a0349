"""Any range of sealed rows can be trusted by itself."""

import numpy as np
import pytest

from tokenloom.errors import DamagedError
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.rows import RowRange, read_rows, row_type, write_rows
from tokenloom.storage.store import Store

PAIR = row_type(left="<u8", right="<u4")


@pytest.fixture
def stored(tmp_path):
    draft = Draft(store := Store.create(tmp_path))
    write_rows(draft, "a.rows", PAIR, {"left": np.arange(10), "right": np.arange(10) * 3})
    return store.files, draft.commit(Artifact("a/a", {}, [], draft.files, {}, "", "", {})).files["a.rows"].path


def test_ranges_come_end_to_end(stored):
    files, path = stored
    rows = read_rows(files, [RowRange(path, 7, 9), RowRange(path, 3, 3), RowRange(path, 0, 1)], PAIR)
    assert rows["right"].tolist() == [21, 24, 0]


def test_any_changed_byte_moved_row_or_cut_is_found(stored, tmp_path):
    files, path = stored
    whole, size = files.read(path), PAIR.itemsize
    flips = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(size, 2 * size)]
    for data in [*flips, whole[size:] + whole[:size], bytes(len(whole)), whole[: size + 1]]:
        (tmp_path / path).unlink()
        (tmp_path / path).write_bytes(data)
        with pytest.raises(DamagedError, match="is damaged"):
            read_rows(files, [RowRange(path, 1, 2)], PAIR)
