"""The README's two installs on one store: a tool that builds on tokenizers 1.x, and the library beside transformers."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import transformers
from uv import find_uv_bin

from tests.reference import GPT2_END, hub_file
from tests.test_install import CHECKOUT, run
from tokenloom import load
from tokenloom.loader import Loader

pytestmark = pytest.mark.slow

TEXTS = [f"Document {number} says, três vezes:  {number * 7}." for number in range(40)]


def repository_of_working_files(folder):
    """A git URL for what the checkout holds now, whether or not that is committed."""
    shutil.copytree(CHECKOUT / "tokenloom", folder / "tokenloom", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "deployments.yaml"):
        shutil.copy(CHECKOUT / name, folder)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment["GIT_CONFIG_GLOBAL"] = os.devnull
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "--message", "The working files"]):
        run(*git, *command, cwd=folder, env=environment)
    return f"git+{folder.as_uri()}"


def install_tool(folder):
    """As the README does, but on the tested versions of the other packages, so that a new release changes nothing."""
    url = repository_of_working_files(folder / "repository")
    pins = (CHECKOUT / "constraints.txt").read_text().splitlines()
    constraints = folder / "constraints.txt"
    constraints.write_text("\n".join(pin for pin in pins if not pin.startswith("tokenizers=")))
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    options = ("--python", sys.executable, "--constraints", constraints)
    run(find_uv_bin(), "tool", "install", "--with", "tokenizers>=1", url, *options, env=os.environ | places)
    return folder / "bin/tokenloom"


def test_the_tool_builds_on_the_fast_path_and_the_trainer_loads_it(project, tmp_path):
    tool = install_tool(tmp_path / "install")
    source = {"name": "texts", "path": str(project.jsonl("texts.jsonl", TEXTS))}
    recipe = {"name": "tiny", "tokenizer": "gpt2", "order": "concat", "holdout": 0, "sources": [source]}
    (tmp_path / "tiny.json").write_text(json.dumps(recipe))

    options = ("--no-server", "--workers", "1", "--store", project.store, "--json")
    built = json.loads(run(tool, "build", tmp_path / "tiny.json", *options, cwd=project.folder))
    train = load(built["ref"], store=project.store).train
    batch = next(iter(Loader(train, seq_len=16, batch_size=2)))

    assert (built["tokenizer"]["library"], built["warnings"]) == ("tokenizers 1.x", [])
    file = Path(hub_file("openai-community/gpt2", "tokenizer.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(file))
    wanted = [token for text in TEXTS for token in [*tokenizer.encode(text), GPT2_END]]
    assert train.tokens(0, train.num_tokens).tolist() == wanted
    assert list(train.texts()) == TEXTS  # decoded by this environment's tokenizers
    assert batch["input_ids"].shape == (2, 16)
