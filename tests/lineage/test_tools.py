"""`lineage --downstream` of the files that shape a version and hold none of its text."""

import shutil

import pytest

from tests.chats import with_template
from tests.tokenizing.folders import ENDED, folder
from tokenloom import lineage


@pytest.fixture
def users(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.build(project.jsonl("a.jsonl", ["ab"]), name="other")

    def of(subject):
        return {each["ref"]: each.get("used_as") for each in lineage.downstream(subject)["versions"]}

    return of


@pytest.mark.parametrize("name", ["tiny", "tiny/tokenizer.json"])
def test_a_tokenizers_files_lead_to_its_versions_even_when_they_are_gone(project, users, name):
    folder(project, ENDED, None)
    project.build("a.jsonl", tokenizer=name)
    shutil.rmtree(project.folder / "tiny")
    for subject in ("tiny", "tiny/tokenizer.json", project.folder / "tiny/tokenizer_config.json"):
        assert users(subject) == {"corpus@v1": "tokenizer"}
    assert users("tiny/README.md") == {}


def test_a_tokenizers_name_leads_to_its_versions_unless_a_dataset_has_it(project, users):
    assert users("bytes") == {"other@v1": "tokenizer"}
    project.build("a.jsonl", name="bytes")
    assert users("bytes") == {}


def test_a_hub_tokenizer_is_found_at_any_revision_or_at_its_own(project, users):
    model = "openai-community/gpt2"
    project.build("a.jsonl", tokenizer=model)
    nodes = lineage.upstream("corpus")["nodes"]
    [revision] = [node["params"]["revision"] for node in nodes if node["kind"] == "tokenizer"]
    assert users(model) == users(f"{model}@{revision[:8]}") == {"corpus@v1": "tokenizer"}
    assert users(f"{model}@00000000") == {}


def test_a_template_and_a_transform_lead_to_their_versions(project, users):
    project.write("cleaning.py", "def upper(row):\n    return row['text'].upper()\n")
    project.build({"path": "a.jsonl", "transform": "cleaning:upper"}, **with_template(project))
    assert users("cleaning.py") == {"corpus@v1": "transform"}
    assert users("mine.jinja") == {"corpus@v1": "chat_template"}
