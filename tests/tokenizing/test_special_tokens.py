"""Which id ends a document, and the warnings about chat tokens and unknown tokens."""

import shutil

import pytest

from tests.chats import chat, chat_source
from tests.project import work
from tests.tokenizing.folders import ADDED, ADDED_TEXT, NAMED, THINK, decoder, folder, folder_with
from tests.tokenizing.test_tokenizers import BPE, END, UNIGRAM, WORDPIECE, built_ids, tokenizer_file
from tokenloom import stream
from tokenloom.errors import TokenizerError

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def warned(report, words):
    return [warning for warning in report["warnings"] if words in warning]


@pytest.mark.parametrize("case", NAMED)
def test_the_end_id_is_found_wherever_it_is_named(project, case):
    *files, end = NAMED[case]
    path = folder(project, *files)
    assert built_ids(project, path, ["a b"]) == [[1, 2, end]]
    assert project.load().vocab_size == max(5, end + 1)
    assert [ids.tolist() for ids in stream.encode(["a b"], path)] == [[1, 2, end]]


@pytest.mark.parametrize("config", [None, decoder(_0=END), {"eos_token": ["<fin>"]}])
def test_a_lone_end_token_is_taken_where_transformers_finds_none(project, config):
    assert built_ids(project, folder(project, config, {"eos_token": ["<fin>"]}), ["a"]) == [[1, 3]]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"eos_token": ["<fin>", "</s>"]}, "several end tokens (<fin>, </s>)"),
        ({"tokenizer_class": "LlamaTokenizer"}, f"several end tokens ({END}, </s>)"),
        ({"eos_token": 3}, "no token's text"),
        ({"eos_token": "<new>"}, "<new>"),
        ({"eos_token": "<new>"} | decoder(_9="<new>"), "<new>"),
    ],
)
def test_an_unclear_end_token_is_asked_for(project, config, cause):
    path = folder(project, config)
    message = project.refusal(TokenizerError, project.jsonl("a.jsonl", ["a"]), tokenizer=path)
    assert cause in message and "eos: ..." in message
    assert built_ids(project, {"name": path, "eos": "<fin>"}, ["a"]) == [[1, 3]]
    assert [ids.tolist() for ids in stream.encode(["a"], {"name": path, "eos": "none"})] == [[1]]


def test_a_token_that_only_the_decoder_defines_can_be_chosen(project):
    path = folder(project, decoder(_5="<new>"))
    assert built_ids(project, {"name": path, "eos": "<new>"}, ["a"]) == [[1, 5]]


@pytest.mark.parametrize("case", ADDED)
def test_a_token_that_only_the_files_beside_the_tokenizer_define_is_one_id(project, case):
    files, ids = ADDED[case]
    tokenizer = {"name": folder_with(project, files), "special_text": "special"}
    assert built_ids(project, tokenizer, [ADDED_TEXT]) == [[*ids, 0]]
    assert [each.tolist() for each in stream.encode([ADDED_TEXT], tokenizer)] == [[*ids, 0]]


@pytest.mark.parametrize("eos", ["auto", "none", "<fin>"])
def test_an_added_token_that_is_not_special_is_one_id_in_plain_text_and_after_an_earlier_build(project, eos):
    assert 5 not in built_ids(project, {"name": folder(project, {}), "eos": eos}, ["a<think>b"])[0]
    path = folder(project, {"added_tokens_decoder": {5: THINK}})
    assert built_ids(project, {"name": path, "eos": eos}, ["a<think>b"])[0][:3] == [1, 5, 2]


def test_a_chat_template_can_write_a_token_that_only_the_config_names(project):
    template = "{% for m in messages %}{{ m.content }}<think>{{ eos_token }}{% endfor %}"
    path = folder(project, {"eos_token": END, "additional_special_tokens": ["<think>"], "chat_template": template})
    source = chat_source(project, [chat("a", "b")], train_on="all")
    assert project.dataset(source, tokenizer=path).train.tokens().tolist() == [1, 5, 0, 2, 5, 0]


@pytest.mark.parametrize("name", ["tokenizer_config.json", "special_tokens_map.json"])
@pytest.mark.parametrize("content", ["{", "[]"])
def test_a_broken_file_beside_the_tokenizer_is_named(project, name, content):
    path = folder(project, {})
    project.write(f"tiny/{name}", content)
    assert name in project.refusal(TokenizerError, project.jsonl("a.jsonl", ["a"]), tokenizer=path)


@pytest.mark.parametrize(
    ("named", "eos", "remade"), [("<fin>", "auto", True), (END, "auto", False), ("<fin>", 4, False)]
)
def test_pieces_made_without_the_map_are_made_again_only_if_it_changes_them(project, named, eos, remade):
    tokenizer = {"name": folder(project, {}), "eos": eos}
    first = project.build(project.jsonl("a.jsonl", ["a"]), tokenizer=tokenizer)
    folder(project, {}, {"eos_token": named})
    second = project.build("a.jsonl", tokenizer=tokenizer)
    assert bool(work(second, "tokenize")) == (first["fingerprint"] != second["fingerprint"]) == remade


@pytest.mark.slow
def test_a_hub_model_that_lacks_a_file_is_used_offline(project):
    recipe = project.recipe(project.jsonl("a.jsonl", ["a"]), tokenizer="openai-community/gpt2")
    online = project.cli("build", recipe, "--no-server", "--json").json()
    offline = project.run("build", recipe, "--no-server", "--json", HF_HUB_OFFLINE=1).json()
    assert offline["fingerprint"] == online["fingerprint"]


@pytest.mark.slow
def test_a_chat_token_is_warned_of_until_the_recipe_chooses(project):
    source = project.jsonl("a.jsonl", ["plain text"])
    for _ in ("made", "cached"):
        [warning] = warned(project.build(source, tokenizer=CHAT), "chat turn")
        assert "with <|im_end|>" in warning and f'eos: "{END}"' in warning
    for quiet in [{"name": CHAT, "eos": END}, {"name": CHAT, "eos": "<|im_end|>"}, "google-t5/t5-small"]:
        assert not warned(project.build(source, tokenizer=quiet), "chat turn")
    with pytest.warns(UserWarning) as caught:
        list(stream.encode(["plain text"], CHAT))
    assert any("chat turn" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("model", [BPE, WORDPIECE, UNIGRAM], ids=["BPE", "WordPiece", "Unigram"])
def test_unknown_tokens_past_a_thousandth_are_warned_of_by_source(project, model):
    at, past = project.jsonl("at.jsonl", ["z" + " a" * 998]), project.jsonl("past.jsonl", ["z" + " a" * 997])
    [warning] = warned(project.build(at, past, tokenizer=tokenizer_file(project, model)), "unknown token")
    assert warning.startswith('source "web1": 0.10% of the tokens read (1 of 999) are the unknown token ?')


def test_unknown_tokens_are_counted_in_cached_pieces_too(project, small_pieces):
    source = project.jsonl("a.jsonl", [f"int f{number}() {{ return 0; }}" for number in range(400)])
    first = project.build(source, tokenizer="google-t5/t5-small")
    lost = int((project.load().train.tokens() == 2).sum())
    [warning] = warned(first, f"({lost:,} of ")
    assert len(work(first, "tokenize")) > 1
    for _ in ("remembered", "counted again"):
        again = project.build(source, tokenizer="google-t5/t5-small")
        assert (work(again), warned(again, "unknown token")) == ([], [warning])
        shutil.rmtree(project.store / "memos")


def test_an_end_id_that_is_also_the_unknown_token_is_not_counted(project):
    path = tokenizer_file(project, BPE | {"unk_token": END})
    assert not warned(project.build(project.jsonl("a.jsonl", ["a", "b"]), tokenizer=path), "unknown token")
