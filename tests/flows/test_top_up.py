"""A top-up's reserve has an `on_short` of its own."""

from tests.reference import texts
from tokenloom.errors import SourceError


def test_it_repeats_within_its_cap(project):
    web = project.jsonl("web.jsonl", ["web"])
    filler = {"name": "filler", "path": project.jsonl("filler.jsonl", ["one", "two"])}
    reserves = [filler | {"on_short": "repeat", "max_repeats": 2}]
    data = project.dataset(web, reserves=reserves, top_up={"source": "filler", "to": 19})
    assert texts(data.train) == ["web", "one", "two", "one", "tw"]
    assert "max_repeats" in project.refusal(SourceError, web, reserves=reserves, top_up={"source": "filler", "to": 21})
