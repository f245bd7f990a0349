"""A trained tokenizer's folder, as transformers reads it."""

from transformers import AutoTokenizer

from tests.chats import masked_documents
from tests.corpus import AWKWARD, prose
from tokenloom.vocabulary import train_tokenizer


def test_auto_tokenizer_gives_a_recipes_ids_and_the_text_back(project):
    texts = [*prose(200), *AWKWARD, "spaces , before . marks do n't go"]
    path = project.jsonl("a.jsonl", texts)
    project.build(path)
    train_tokenizer("corpus", project.folder / "tok", vocab_size=420, special=["<|pad|>", "<｜用户｜>"])
    theirs = AutoTokenizer.from_pretrained(project.folder / "tok")
    data = project.dataset(path, tokenizer="tok")
    assert (len(theirs), theirs.eos_token_id) == (420, data.eos_id)
    assert sorted(theirs.all_special_ids) == [417, 418, 419]
    assert theirs.encode("<|pad|><｜用户｜>") == [418, 419]
    for text, (ids, _) in zip(texts, masked_documents(data.train), strict=True):
        assert [*theirs.encode(text), theirs.eos_token_id] == ids
        assert theirs.decode(ids, skip_special_tokens=True) == text
