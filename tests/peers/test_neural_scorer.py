"""The manual's neural scorer, with its real model."""

import re
from pathlib import Path

from tests.project import work
from tests.reference import texts

GLAD = ["What a wonderful, moving film.", "The soup was delicious and the staff were kind."]
SAD = ["A dull, ugly and pointless film.", "The soup was cold and the staff were rude."]


def test_the_manuals_neural_scorer_ranks_documents(project):
    page = (Path(__file__).parents[2] / "docs" / "score-documents.md").read_text()
    project.write("tone.py", re.search(r"(?s)```python\n(.*?)```", page)[1])
    source = {"path": project.jsonl("a.jsonl", [SAD[0], *GLAD, SAD[1]]), "signals": "tone:scores"}
    budget = sum(len(text) + 1 for text in GLAD)
    assert texts(project.dataset(source | {"take": "best", "rank_by": "positive", "tokens": budget}).train) == GLAD
    assert not work(project.build(source | {"quality": "positive < 0.5"}), "measure")
    assert texts(project.load().train) == SAD
