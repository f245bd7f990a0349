"""The search for copies, however many jobs share it."""

import pytest

from tests.corpus import prose
from tests.project import work
from tests.reference import texts


@pytest.mark.parametrize("partition", [1 << 22, 37])
def test_the_first_copy_stays_in_any_number_of_partitions(project, small_pieces, monkeypatch, partition):
    monkeypatch.setattr("tokenloom.steps.copies.PARTITION_DOCUMENTS", partition)
    rows = prose(200)
    first, second = rows[:120] + rows[30:60], rows[100:] + rows[150:160]
    report = project.build(project.jsonl("a.jsonl", first), project.jsonl("b.jsonl", second), dedupe=True)
    assert texts(project.load().train) == rows
    assert [source["dropped"]["duplicate"] for source in report["sources"]] == [30, 30]
    assert (len(work(report, "copies")) > 2) == (partition == 37)
