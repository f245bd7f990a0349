import numpy as np

from tokenloom.storage import spill
from tokenloom.storage.local import LocalFiles


def test_any_rows_come_back_as_they_went_in_and_nothing_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "_ROWS_AT_ONCE", 50)
    generator = np.random.default_rng(0)
    columns = {"hash": generator.integers(0, 2**64, 1001, np.uint64), "length": np.arange(1001, dtype=np.uint32)}
    with spill.spilling(LocalFiles(tmp_path)) as table:
        for start, end in ((0, 7), (7, 1000), (1000, 1001)):
            table.append({name: column[start:end] for name, column in columns.items()})
        for rows in ([1000], [1000, 0, 1000], range(1001), generator.integers(0, 1001, 300)):
            found = table.take(np.array(rows, np.uint32))
            for name, column in columns.items():
                np.testing.assert_array_equal(found[name], column[rows], strict=True)
        assert not list(tmp_path.glob("*/*"))
