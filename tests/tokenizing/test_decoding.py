"""A dataset's own tokenizer: `decode`, and the files that other libraries load."""

import pickle

import pytest
import torch
from tiktoken_ext import openai_public

from tests.corpus import AWKWARD, prose
from tests.reference import gpt2_ranks, library_encoder
from tests.tokenizing.test_tiktoken import register
from tokenloom.errors import UsageError

ROWS = [*AWKWARD, *prose(30), "12345678 end  \n  more \n"]


@pytest.mark.parametrize("name", ["bytes", "nine_bit", "gpt2", "p50k_base", "cl100k_base", "o200k_base"])
def test_it_decodes_its_ids_and_its_saved_tokenizer_gives_them_again(project, monkeypatch, name):
    if name.endswith("_base"):  # the real splitting rule and special ids, over a small vocabulary
        ranks = {token: rank for token, rank in gpt2_ranks().items() if rank < 6000}
        monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks)
        fields = getattr(openai_public, name)() | {"name": f"small_{name}", "explicit_n_vocab": None}
        name = register(monkeypatch, fields).name
    data = project.dataset(project.jsonl("a.jsonl", ROWS), tokenizer=name)
    ids, text = data.train.tokens(), "".join(f"{row}<|endoftext|>" for row in ROWS)
    assert data.decode(ids) == pickle.loads(pickle.dumps(data)).decode(ids) == text
    data.save_tokenizer(folder := project.folder / "saved")
    assert library_encoder(folder / "tokenizer.json", special=True)(text) == ids.tolist()
    exported = project.cli("export", "corpus", project.folder / "out", "--format", "olmo", "--json").json()["tokenizer"]
    assert (project.folder / exported / "tokenizer.json").read_bytes() == (folder / "tokenizer.json").read_bytes()


def test_decode_takes_labels_and_a_cut_character_and_refuses_what_is_no_id(project):
    data = project.dataset(project.jsonl("a.jsonl", ["aé"]))
    assert (data.decode(torch.tensor([-100, 97, 195])), data.decode([])) == ("a\ufffd", "")
    for wrong in ([257], [-1], [[97]], [1.5], "a"):
        with pytest.raises(UsageError):
            data.decode(wrong)
