"""TRL's trainers take a text export as it is, and see the very ids that the version has."""

import math

import pytest
import transformers
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from tests.chats import masked_documents, with_template
from tests.exports.sample import TOOL_ROWS, TOOL_TEMPLATE, loaded
from tests.peers.test_masked_exports import QUIET, labels_seen, small_model, trained_ids
from tests.project import Project
from tokenloom.exports import export

PLAIN = [{"q": "42", "good": " is even", "bad": " is odd"}, {"q": "Sky:", "good": " blue", "bad": " green"}]
OTHER_CALL = {"type": "function", "function": {"name": "stop", "arguments": {"now": True}}}
# A kept field of any of these names would change what a trainer does, if it kept its name.
TRAPS = {"text": "trap", "prompt": "trap", "labels": [1], "input_ids": [1], "image": "a.png"}


def split_at_the_answer(row):
    prompt, *answer = row["messages"]
    rejected = [{"role": "assistant", "content": "", "tool_calls": [OTHER_CALL]}]
    return {key: row[key] for key in row if key != "messages"} | {"q": [prompt], "good": answer[:1], "bad": rejected}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A version with every kind of row, whose sources are named for their kinds."""
    project = Project(tmp_path_factory.mktemp("trl"))
    plain = project.jsonl("plain.jsonl", [row | TRAPS for row in PLAIN])
    chats = project.jsonl("chats.jsonl", [row | TRAPS for row in TOOL_ROWS])
    answers = project.jsonl("answers.jsonl", map(split_at_the_answer, TOOL_ROWS))
    chosen = {"prompt_field": "q", "completion_field": "good"}
    kinds = {
        "text": {"path": plain, "text_field": "good", "keep_fields": [*TRAPS]},
        "conversations": {"path": chats, "messages_field": "messages", "keep_fields": [*TRAPS]},
        "pairs": {"path": plain, **chosen, "keep_fields": [*TRAPS]},
        "chat_pairs": {"path": answers, **chosen},
        "preferences": {"path": plain, **chosen, "rejected_field": "bad"},
        "chat_preferences": {"path": answers, **chosen, "rejected_field": "bad"},
    }
    rejected = {"prompt_field": "q", "completion_field": "bad"}
    worse = [
        {"name": "preferences", "path": plain, **rejected},
        {"name": "chat_preferences", "path": answers, **rejected},
    ]
    template = with_template(project, TOOL_TEMPLATE)
    data = project.dataset(*({"name": name} | source for name, source in kinds.items()), **template)
    export("corpus", project.folder / "out", "text", store=project.store)
    tokenizer = transformers.AutoTokenizer.from_pretrained(data.save_tokenizer(project.folder / "tokenizer"))
    return project.folder / "out", tokenizer, data, project.dataset(*worse, name="worse", **template)


def ids_of(data, source):
    return [ids for ids, _ in masked_documents(data.train.source(source))]


@pytest.mark.parametrize("kind", ["text", "conversations", "pairs", "chat_pairs"])
def test_sft_trainer_sees_the_versions_ids(built, tmp_path, kind):
    out, tokenizer, data, _ = built
    config = SFTConfig(str(tmp_path), num_train_epochs=1, max_length=None, **QUIET)
    trainer = SFTTrainer(small_model(), config, train_dataset=loaded(out, kind)["train"], processing_class=tokenizer)
    assert list(trainer.train_dataset["input_ids"]) == ids_of(data, kind)
    seen = labels_seen(trainer, trainer.train)
    del seen[ord("\n")]  # TRL's completion takes in the line break after a turn's end
    if kind.endswith("pairs"):
        assert seen == trained_ids(data.train.source(kind))


@pytest.mark.parametrize("kind", ["preferences", "chat_preferences"])
def test_dpo_trainer_sees_the_ids_of_both_answers(built, tmp_path, kind):
    out, tokenizer, data, worse = built
    config = DPOConfig(str(tmp_path), num_train_epochs=1, max_length=None, **QUIET)
    given = {"train_dataset": loaded(out, kind)["train"], "processing_class": tokenizer}
    trainer = DPOTrainer(small_model(), small_model(), config, **given)
    assert [row["prompt_ids"] + row["chosen_ids"] for row in trainer.train_dataset] == ids_of(data, kind)
    assert [row["prompt_ids"] + row["rejected_ids"] for row in trainer.train_dataset] == ids_of(worse, kind)
    assert math.isfinite(trainer.train().training_loss)
