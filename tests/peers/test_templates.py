"""Conversations' ids and masks against transformers, on the real templates in TRL's package. `-s` prints the counts."""

import json
import random
import re
from collections import Counter
from datetime import datetime
from importlib.metadata import files
from itertools import pairwise
from types import SimpleNamespace

import orjson
import pytest
import torch
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.chats import SMOL, chat, chat_source, chats, masked_documents, with_template
from tests.corpus import AWKWARD
from tests.peers.test_trainers import small_model
from tests.reference import hub_file
from tokenloom.loader import Loader
from tokenloom.messages import Conversation
from tokenloom.sources.conversations import of_messages
from tokenloom.tokenizing.chat import ChatEncoder
from tokenloom.tokenizing.encoder import Encoder, specify
from tokenloom.tokenizing.rendering import RefusedError
from tokenloom.tokenizing.resolve import resolve
from tokenloom.tokenizing.templates import Templates

TRL = {path.stem: path.read_text("utf-8") for path in files("trl") if path.suffix == ".jinja"}
CALL = {"id": "call00001", "type": "function", "function": {"name": "get_weather", "arguments": {"city": "Oslo"}}}
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "A city"}},
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "Weather", "parameters": PARAMETERS}}]
CASES = {
    "two turns": (chat("Ask one?", "Reply one.", "Ask two?", "    Reply two é.\n"), None),
    "a system message": ([{"role": "system", "content": "Ask system."}, *chat("Ask one?", "Reply one.")], None),
    "earlier thoughts": (chat("Ask one?", "<think>\nReply hm\n</think>\n\nReply one.", "Ask two?", "Reply two."), None),
    "a tool call": (
        [
            *chat("Ask one?"),
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "name": "get_weather", "tool_call_id": "call00001", "content": "Ask result"},
            {"role": "assistant", "content": "Reply one."},
        ],
        TOOLS,
    ),
}


def as_saved(model):
    """AutoTokenizer would rebuild SmolLM2's without the rule for digits that its tokenizer.json has."""
    named = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "pad_token": "<|im_end|>"}
    return PreTrainedTokenizerFast(tokenizer_file=hub_file(model, "tokenizer.json"), **named)


def has_blocks(source):
    return "endgeneration" in re.sub(r"(?s)\{#.*?#\}", "", source)


def overlapping(tokenizer, parts):
    """By transformers' own offsets."""
    text, edges = "".join(parts), [len("".join(parts[:count])) for count in range(1, len(parts))]
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    return [
        any(low < end and high > start for start, end in zip(edges[::2], edges[1::2], strict=True))
        for low, high in offsets
    ]


@pytest.fixture(scope="module")
def smol():
    spec, definition = specify(
        {"name": SMOL, "eos": "auto", "bos": "auto", "special_text": "ordinary"}, resolve(SMOL, "")
    )
    return Encoder(spec, definition), definition, as_saved(SMOL)


def trained_text(parts):
    return re.sub(r"\s", "", "".join(parts[1::2]))


@pytest.mark.parametrize(
    ("case", "incomplete", "most_refused"),
    [("two turns", 0, 0), ("a system message", 0, 0), ("earlier thoughts", 40, 0), ("a tool call", 56, 10)],
)
def test_every_real_template_is_exact_or_refused(smol, case, incomplete, most_refused, monkeypatch):
    (encoder, definition, theirs), (messages, tools), counts = smol, CASES[case], Counter()
    parsed = orjson.loads(definition)
    monkeypatch.setattr("tokenloom.tokenizing.chat.orjson", SimpleNamespace(loads=lambda _: parsed, dumps=orjson.dumps))
    tokens = {name: token for name, token in theirs.special_tokens_map.items() if isinstance(token, str)}
    found, stored = {}, of_messages(messages, {"tools": tools})
    for name, source in TRL.items():
        templates = Templates(sources={"default": source}, tokens=tokens, date="2025-01-31")
        ours, marked = ChatEncoder(encoder, definition, templates), has_blocks(source)
        try:
            rendered = ours.render(stored, "assistant")
        except RefusedError as error:
            causes = {"is rejected": "rejected by the template", "has no exact mask": "refused"}
            counts[next((causes[words] for words in causes if words in str(error)), "incomplete")] += 1
            continue
        ids, _, mask = ours.encode([rendered])
        renderer = ours.turns("default", "{}").renderer
        given = [renderer.given(each) for each in Conversation.of(stored).messages]
        source += renderer.stops.get("user", "")
        expected = theirs.apply_chat_template(given, tools, chat_template=source, return_assistant_tokens_mask=marked)
        assert ids.tolist() == expected["input_ids"], name
        assert mask.tolist() == [*map(bool, expected.get("assistant_masks") or overlapping(theirs, rendered.parts))]
        if not marked:
            trained, context = "".join(rendered.parts[1::2]), "".join(rendered.parts[::2])
            assert "Ask" not in trained and "Reply" not in context and "Oslo" not in context, name
        found[name] = rendered.parts
        counts["exact"] += 1
    inferred = [name for name in found if not has_blocks(TRL[name])]  # the others' masks are transformers', above
    twins = {name: found[f"{name}_training"] for name in inferred if f"{name}_training" in found}
    twins = {name: parts for name, parts in twins.items() if "".join(parts) == "".join(found[name])}
    differing = [name for name, parts in twins.items() if trained_text(parts) != trained_text(found[name])]
    print(case, dict(counts), f"{len(differing)} of {len(twins)} differ from TRL's marked twin")
    assert counts["incomplete"] == incomplete and counts["refused"] <= most_refused
    # TRL's twins of these also mark an opening <think> or </think>, or an end id after the last turn.
    assert len(twins) > 20 and all(name.startswith(("nemotron", "phi", "deepseekv4_1")) for name in differing)


def random_row(chance):
    """A row whose every part is a word of its own, with those words by what they are."""
    words = {"context": [], "answer": [], "thought": [], "earlier thought": []}

    def word(kind):
        words[kind].append(f"w{sum(map(len, words.values()))}w")
        return words[kind][-1]

    row, messages = {}, []
    if chance.random() < 0.3:
        messages.append({"role": chance.choice(["system", "developer"]), "content": word("context")})
    exchanges = chance.randint(1, 3)
    for number in range(exchanges):
        messages.append({"role": chance.choice(["user", "prompter"]), "content": word("context")})
        if chance.random() < 0.25:
            arguments = {word("answer"): word("answer")}
            function = {"name": word("answer"), "arguments": chance.choice([arguments, json.dumps(arguments)])}
            call = {"id": "call00001", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": chance.choice([None, ""]), "tool_calls": [call]})
            messages.append({"role": chance.choice(["tool", "tool_response"]), "content": word("context")})
        trained = number == exchanges - 1 or chance.random() < 0.5
        answer = {"role": "assistant", "content": word("answer" if trained else "context"), "train": trained}
        if chance.random() < 0.4:
            thought, key = (
                word("thought" if trained else "earlier thought"),
                chance.choice(["thinking", "reasoning", ""]),
            )
            answer |= {key: thought} if key else {"content": f"<think>\n{thought}\n</think>\n\n{answer['content']}"}
        messages.append(answer)
    if chance.random() < 0.2:
        row["tools"] = [{"type": "function", "function": TOOLS[0]["function"] | {"name": word("context")}}]
    return of_messages(messages, row), words


def test_each_word_of_a_random_conversation_is_in_the_ids_or_refused_or_counted(smol, monkeypatch):
    (encoder, definition, theirs), chance, counts = smol, random.Random(0), Counter()
    parsed = orjson.loads(definition)
    monkeypatch.setattr("tokenloom.tokenizing.chat.orjson", SimpleNamespace(loads=lambda _: parsed, dumps=orjson.dumps))
    tokens = {name: token for name, token in theirs.special_tokens_map.items() if isinstance(token, str)}
    for name, source in TRL.items():
        ours = ChatEncoder(
            encoder, definition, Templates(sources={"default": source}, tokens=tokens, date="2025-01-31")
        )
        for stored, words in (random_row(chance) for _ in range(12)):
            try:
                rendered = ours.render(stored, "assistant")
            except RefusedError:
                counts["refused"] += 1
                continue
            ids, _, mask = ours.encode([rendered])
            trained, context = theirs.decode(ids[mask]), theirs.decode(ids[~mask])
            assert all(word in trained for word in words["answer"]), (name, stored)
            thoughts = trained + context * has_blocks(source)  # a template's marks may leave them untrained
            assert all(word in thoughts for word in words["thought"]), (name, stored)
            assert all(word in context and word not in trained for word in words["context"]), (name, stored)
            assert '\\"w' not in trained and "{'w" not in trained, (name, stored)
            lost = [word for word in words["earlier thought"] if word not in context]
            assert bool(lost) == ("reasoning" in rendered.left_out), (name, stored)
            counts["counted" if lost else "whole"] += 1
    print(dict(counts))
    assert counts["whole"] > counts["refused"] > counts["counted"] > 20


@pytest.mark.parametrize("name", [name for name in TRL if name.startswith("glm")])
def test_glm_trains_the_token_that_ends_each_turn(project, name):
    source = chat_source(project, [chat("a", "One", "b", "Two")])
    ((ids, mask),) = masked_documents(project.dataset(source, **with_template(project, TRL[name])).train)
    trained = bytes(each for each, is_trained in zip(ids, mask, strict=True) if is_trained).decode()
    assert re.findall(r"(\w+)\s*<\|user\|>", trained) == ["One", "Two"]


@pytest.fixture(autouse=True)
def _same_date(monkeypatch):
    fixed = type("Fixed", (), {"now": staticmethod(lambda: datetime(2025, 1, 31))})
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", fixed)


SPACED = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]{% else %}"
    "{% generation %} {{ m.content }}{{ eos_token }}{% endgeneration %}{% endif %}{% endfor %}"
)


@pytest.mark.parametrize(
    ("model", "marked"),
    [
        (
            SMOL,
            TRL["smollm2_training"].replace(
                "'<|im_end|>\\n' }}\n        {%- endgeneration %}", "'<|im_end|>' }}{% endgeneration %}{{ '\\n' }}"
            ),
        ),
        ("FacebookAI/xlm-roberta-base", SPACED),
        ("google-t5/t5-small", SPACED),
    ],
    ids=["byte-level", "sentencepiece", "t5"],
)
def test_a_build_has_transformers_ids_and_masks_with_or_without_marks(project, model, marked):
    conversations = [*chats(20), *(chat(text, text, "next", "\n    " + text) for text in AWKWARD)]
    named = {"eos_token": "</s>", "bos_token": "</s>" if "t5" in model else "<s>"} if model != SMOL else {}
    theirs = (
        PreTrainedTokenizerFast(tokenizer_file=hub_file(model, "tokenizer.json"), **named) if named else as_saved(model)
    )
    unmarked = (
        marked.replace("{%- generation %}", "").replace("{% generation %}", "").replace("{% endgeneration %}", "")
    )
    expected = [
        theirs.apply_chat_template(each, chat_template=marked, return_assistant_tokens_mask=True)
        for each in conversations
    ]
    for source in (marked, unmarked):
        theirs.chat_template = source
        theirs.save_pretrained(project.folder / "model")
        found = masked_documents(project.dataset(chat_source(project, conversations), tokenizer="model").train)
        assert found == [(each["input_ids"], list(map(bool, each["assistant_masks"]))) for each in expected]


def test_a_packed_batchs_loss_is_that_of_its_documents_one_at_a_time(project):
    train = project.dataset(chat_source(project, chats(12)), **with_template(project)).train
    model, loader = small_model("llama", "sdpa"), Loader(train, 1024, 8, windows="packed", epochs=1)
    (batch,) = loader
    assert loader.packing["rows"] < 12 and len(list(pairwise(batch.cu_seqlens))) > 12
    total = count = 0
    for ids, mask in masked_documents(train):
        labels = torch.tensor([ids]).masked_fill(~torch.tensor([mask]), -100)
        total, count = total + model(torch.tensor([ids]), labels=labels).loss * sum(mask), count + sum(mask)
    torch.testing.assert_close(model(**batch).loss, total / count, atol=1e-4, rtol=1e-4)


def test_a_datasets_saved_tokenizer_renders_its_conversations_in_transformers(project):
    messages = chat("List some:\n\n1. a", "Here:\n\n2. b")
    data = project.dataset(chat_source(project, [messages]), tokenizer=SMOL)
    saved = AutoTokenizer.from_pretrained(data.save_tokenizer(project.folder / "saved"))
    assert saved.apply_chat_template(messages)["input_ids"] == data.train.tokens().tolist()
    assert (saved.decode(data.train.tokens()), saved.eos_token_id) == (data.decode(data.train.tokens()), data.eos_id)
