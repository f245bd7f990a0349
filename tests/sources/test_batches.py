"""Runs of plain rows take a quicker way, which must give the very same batches."""

import json
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from tokenloom.sources.documents import Documents, read_piece
from tokenloom.sources.inputs import local_file
from tokenloom.sources.pieces import Piece, cut_files
from tokenloom.sources.reading import Reading

ODD_TEXTS = ["", " \n", "\u2003", "a\ud800", "é" * 150, None, 7, ["a"]]
ODD_LINES = [*(json.dumps({"text": text}) for text in ODD_TEXTS), "", " ", "{}", "null", '"text"', '{"text": "cut']
PLAIN_LINES = [json.dumps({"text": f" café {number}"}) for number in range(60)]


@given(
    odd=st.lists(st.tuples(st.integers(1, 60), st.sampled_from(ODD_LINES)), max_size=6),
    skip=st.integers(0, 9),
    keep_surrogates=st.booleans(),
)
def test_runs_of_rows_give_the_batches_that_single_rows_do(tmp_path, odd, skip, keep_surrogates):
    lines = PLAIN_LINES.copy()
    for position, line in odd:
        lines.insert(position, line)
    (path := tmp_path / "a.jsonl").write_text("\n".join(lines))
    files = [local_file(str(path))]
    [piece] = [Piece(files, slices) for slices in cut_files(files, Reading(), skip)]
    with (
        patch("tokenloom.sources.documents._RUN_ROWS", 4),
        patch("tokenloom.sources.documents.BATCH_BYTES", 1000),
        patch("tokenloom.limits.DOCUMENT_BYTES", 200),
    ):
        batches = list(read_piece(piece, Reading(), keep_surrogates=keep_surrogates))
        with patch.object(Documents, "add_texts", return_value=False):
            assert batches == list(read_piece(piece, Reading(), keep_surrogates=keep_surrogates))
    assert len(batches) > 2
