"""Files of lines are cut in blocks and slices. Wherever those end, the rows are the ones that splitlines gives."""

import json
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from tests.project import compressed
from tokenloom.sources import formats
from tokenloom.sources.inputs import InputFile, local_file
from tokenloom.sources.pieces import cut_files
from tokenloom.sources.reading import Reading

LINES = st.lists(
    st.tuples(st.sampled_from(["", " ", "a", "é\u2028", "long " * 9]), st.sampled_from(["\n", "\r\n", "\r"]))
)


def rows(file, reading, skip):
    slices = [cut for piece in cut_files([file], reading, skip) for cut in piece if cut.digest]
    return [
        (cut.first_row + number, row["text"])
        for cut in slices
        for number, row in list(formats.read(cut, file, reading))[cut.skip :]
    ]


@given(
    lines=LINES,
    last=st.sampled_from(["", "no ending"]),
    name=st.sampled_from(["a.txt", "a.txt.gz", "a.jsonl", "a.jsonl.gz"]),
    sizes=st.tuples(st.integers(1, 40), st.integers(1, 200)),
    skip=st.integers(0, 12),
)
def test_the_rows_do_not_depend_on_where_blocks_and_slices_end(tmp_path_factory, lines, last, name, sizes, skip):
    as_json = "jsonl" in name
    written = "".join(
        (json.dumps({"text": text}, ensure_ascii=False) if as_json and text.strip() else text) + ending
        for text, ending in [*lines, (last, "")]
    ).encode()
    path = tmp_path_factory.mktemp("lines") / name
    path.write_bytes(compressed(name, written))
    numbered = list(enumerate(line.decode() for line in written.splitlines()))
    expected = (
        [(number, json.loads(line)["text"]) for number, line in numbered if line.strip()] if as_json else numbered
    )
    with (
        patch("tokenloom.sources.formats.lines._BLOCK_BYTES", sizes[0]),
        patch("tokenloom.sources.pieces.PIECE_BYTES", sizes[1]),
    ):
        assert rows(local_file(str(path)), Reading(split_on="line"), skip) == expected[skip:]


def test_a_file_system_that_gives_no_sizes_loses_no_line(project):
    path = project.write("a.txt", "one\ntwo\n")
    sizeless = InputFile(path, 0, local_file(path).stamp)
    assert rows(sizeless, Reading(split_on="line"), 0) == [(0, "one"), (1, "two")]
