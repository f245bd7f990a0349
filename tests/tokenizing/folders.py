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


def folder(project, config, tokens_map=None):
    tokenizer_file(project, MODEL, added_tokens=[added(0, END)])
    if config is not None:
        project.write("tiny/tokenizer_config.json", json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"} | config))
    if tokens_map is not None:
        project.write("tiny/special_tokens_map.json", json.dumps(tokens_map))
    return str(project.folder / "tiny")
