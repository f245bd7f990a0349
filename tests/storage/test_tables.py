"""Tables in memory."""

import io
import threading

import numpy as np
import pyarrow.parquet as pq
import pytest

from tokenloom.storage.tables import Parquet, to_table


@pytest.mark.parametrize("read", [Parquet.read, lambda table: table.read_group(0)], ids=["whole", "group"])
def test_the_reading_thread_lets_the_bytes_go_so_that_no_other_can_abort_the_exit(read):
    pq.write_table(to_table({name: np.arange(10_000) for name in "abc"}), file := io.BytesIO())
    threads = []

    class Watched(bytes):
        def __del__(self):
            threads.append(threading.get_ident())

    for _ in range(200):
        assert read(Parquet(Watched(file.getvalue()))).shape == (10_000, 3)
    assert threads == [threading.get_ident()] * 200
