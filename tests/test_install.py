"""What users install is whole: each test runs an installed copy, from outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
TEXTS = ["one", "two words", "três"]
PROBE = """
import json, tokenloom
from tokenloom.recipe.files import built_in_recipes, read_recipe

train = tokenloom.load("tiny", store="store").train
print(json.dumps({
    "package": tokenloom.__file__,
    "recipes": [name for name in built_in_recipes() if read_recipe(name).sources],
    "ids": train.tokens(0, train.num_tokens).tolist(),
}))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    [built] = folder.glob("tokenloom-*.whl")
    return built


def git_url(_):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this copy of the source is not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_installed_copy_builds_loads_and_has_the_built_in_recipes(requirement, tmp_path):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, requirement(tmp_path / "wheels"))
    (tmp_path / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    recipe = {
        "name": "tiny",
        "tokenizer": {"name": "bytes", "eos": "none"},
        "order": "concat",
        "holdout": 0,
        "sources": [{"name": "texts", "path": "texts.jsonl"}],
    }
    (tmp_path / "tiny.json").write_text(json.dumps(recipe))
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}

    built = run(site / "bin/tokenloom", "build", "tiny.json", "--no-server", "--store", "store", "--json", **outside)
    found = json.loads(run(sys.executable, "-c", PROBE, **outside))

    assert json.loads(built)["ref"] == "tiny@v1"
    assert Path(found["package"]).is_relative_to(site)
    assert found["ids"] == list("".join(TEXTS).encode())
    assert "demo" in found["recipes"]
    assert (site / "tokenloom/py.typed").exists()
