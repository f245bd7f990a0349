"""Tokenizer folders that name their end token in each of the ways that transformers reads."""

import json

from tests.tokenizing.test_tokenizers import END, added, tokenizer_file

MODEL = {"type": "BPE", "vocab": {END: 0, "a": 1, "b": 2, "<fin>": 3, "</s>": 4}, "merges": []}


def token(content):
    return {key: value for key, value in added(0, content).items() if key != "id"}


def decoder(**contents):
    return {"added_tokens_decoder": {number[1:]: token(content) for number, content in contents.items()}}


# tokenizer_config.json, special_tokens_map.json, and the end id
NAMED = {
    "config": ({"eos_token": "<fin>"}, None, 3),
    "config-object": ({"eos_token": token("<fin>") | {"__type": "AddedToken"}}, None, 3),
    "map": ({}, {"eos_token": "<fin>"}, 3),
    "map-object": ({}, {"eos_token": token("<fin>")}, 3),
    "map-over-config": ({"eos_token": "</s>"}, {"eos_token": "<fin>"}, 3),
    "config-with-decoder-over-map": ({"eos_token": "</s>"} | decoder(_0=END), {"eos_token": "<fin>"}, 4),
    "decoder": ({"eos_token": "<new>"} | decoder(_0=END, _5="<new>"), None, 5),
    "decoder-second": ({"eos_token": "<new>"} | decoder(_6="<new>", _5="<pad>"), None, 6),
}

THINK = token("<think>") | {"special": False}
ENDED = {"eos_token": END}
# The files beside the tokenizer.json, and the ids of ADDED_TEXT where special tokens' text gives their ids
ADDED_TEXT = "a<think>b <fin>"
ADDED = {
    "decoder": ({"tokenizer_config": {"added_tokens_decoder": {5: THINK}}}, [1, 5, 2]),
    "decoder-after-another": ({"tokenizer_config": decoder(_6="<think>", _5="<pad>")}, [1, 6, 2]),
    "decoder-with-a-gap": ({"tokenizer_config": {"added_tokens_decoder": {9: THINK}}}, [1, 5, 2]),
    "decoder-of-a-known-piece": ({"tokenizer_config": decoder(_5="<think>", _3="<fin>")}, [1, 5, 2, 3]),
    "additional": ({"tokenizer_config": {"additional_special_tokens": ["<think>"], "pad_token": "<p>"}}, [1, 6, 2]),
    "extra": ({"tokenizer_config": {"extra_special_tokens": {"think_token": "<think>"}}}, [1, 5, 2]),
    "own-key": ({"tokenizer_config": {"think_token": "<think>", "add_bos_token": False}}, [1, 5, 2]),
    "map": ({"special_tokens_map": {"additional_special_tokens": ["<think>"]}}, [1, 5, 2]),
    "old-file": ({"added_tokens": {"<think>": 5}}, [1, 5, 2]),
}


def folder_with(project, files):
    path = folder(project, ENDED | files.get("tokenizer_config", {}), files.get("special_tokens_map"))
    if "added_tokens" in files:
        project.write("tiny/added_tokens.json", json.dumps(files["added_tokens"]))
    return path


def folder(project, config, tokens_map=None):
    tokenizer_file(project, MODEL, added_tokens=[added(0, END)])
    if config is not None:
        project.write("tiny/tokenizer_config.json", json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"} | config))
    if tokens_map is not None:
        project.write("tiny/special_tokens_map.json", json.dumps(tokens_map))
    return str(project.folder / "tiny")
