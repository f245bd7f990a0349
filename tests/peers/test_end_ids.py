"""Added tokens, and the end of a document, have the ids that transformers gives for the same files."""

import pytest
from transformers import AutoTokenizer

from tests.tokenizing.folders import ADDED, ADDED_TEXT, NAMED, folder, folder_with
from tests.tokenizing.test_tokenizers import built_ids


@pytest.mark.parametrize("case", NAMED)
def test_a_folder(project, case):
    path = folder(project, *NAMED[case][:2])
    theirs = AutoTokenizer.from_pretrained(path)
    assert built_ids(project, path, ["a b"]) == [[*theirs.encode("a b", add_special_tokens=False), theirs.eos_token_id]]


@pytest.mark.parametrize(
    "model",
    ["openai-community/gpt2", "google-t5/t5-small", "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct"],
)
def test_a_hub_model(project, model):
    assert built_ids(project, model, ["a b"])[0][-1] == AutoTokenizer.from_pretrained(model).eos_token_id


@pytest.mark.parametrize("case", ADDED)
def test_tokens_that_the_files_beside_the_tokenizer_add(project, case):
    path = folder_with(project, ADDED[case][0])
    theirs = AutoTokenizer.from_pretrained(path)
    ours = built_ids(project, {"name": path, "special_text": "special", "eos": "none"}, [ADDED_TEXT])
    assert ours == [theirs.encode(ADDED_TEXT, add_special_tokens=False)]
    assert project.load().vocab_size == len(theirs)
