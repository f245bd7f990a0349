"""Conversations in a build: how they are read, their masks, and where those travel."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from tests.chats import SMOL, TEMPLATE, by_hand, chat, chat_source, chats, masked_documents, with_template
from tests.corpus import prose
from tests.curation.plain import article
from tests.project import work
from tests.reference import tiktoken_gpt2
from tokenloom import lineage
from tokenloom.errors import BadRowError, TokenizerError


def trained(project):
    return [
        [each["text"] for each in d["stretches"] if each["trained"]]
        for d in lineage.peek("corpus", limit=99)["documents"]
    ]


def test_every_form_of_a_conversation_gives_the_same_dataset_and_hash(project, http):
    messages = [{"role": "system", "content": "Be brief."}, *chat("Hi, é", "Hello", "More?", " No.\n")]
    speakers = {"system": "system", "user": "human", "assistant": "gpt"}
    share = [{"from": speakers[m["role"]], "value": m["content"]} for m in messages]
    parts = [
        m | {"content": [{"type": "text", "text": t} for t in (m["content"][:1], m["content"][1:])]} for m in messages
    ]
    forms = [
        project.jsonl("a.jsonl", [{"m": messages}]),
        project.jsonl("b.jsonl", [{"m": share}]),
        project.jsonl("c.jsonl", [{"m": share[1:], "system": "Be brief."}]),
        project.jsonl("d.jsonl", [{"m": parts}]),
        project.write("e.csv", 'm\n"' + json.dumps(messages).replace('"', '""') + '"\n'),
        project.parquet("f.parquet", [{"m": [m | {"name": None, "tool_calls": None} for m in messages]}]),
        http.url("a.jsonl"),
    ]
    built = {
        project.build({"path": path, "messages_field": "m"}, **with_template(project))["fingerprint"] for path in forms
    }
    assert len(built) == 1 and masked_documents(project.load().train) == [by_hand(messages)]
    digest = project.load().train.documents()["hash"][0].as_py()
    other = project.dataset({"path": "a.jsonl", "messages_field": "m"}, tokenizer=SMOL, name="other")
    assert other.train.documents()["hash"][0].as_py() == digest
    assert len(lineage.find(text=json.dumps(share))["matches"]) == len(forms) + 1
    assert json.loads(lineage.explain("other", 0)["text"]) == messages


def test_train_on_weights_and_pairs_of_lists_choose_the_turns(project):
    messages, fields = chat("a", "b", "c", "d", "e", "f"), with_template(project, name="gpt2")
    end = "<|endoftext|>"
    for options, conversation, expected in [
        ({}, messages, "bdf"),
        ({"train_on": "last"}, messages, "f"),
        ({}, [m | {"weight": int(m["content"] != "d")} for m in messages], "bf"),
    ]:
        project.build(chat_source(project, [conversation], **options), **fields)
        assert trained(project) == [[text + end for text in expected]]
    assert project.dataset(chat_source(project, [messages], train_on="all"), **fields).train.mask().all()
    path = project.jsonl("pairs.jsonl", [{"p": messages[:3], "c": messages[3:]}])
    project.build({"path": path, "prompt_field": "p", "completion_field": "c"}, **fields)
    assert trained(project) == [["d" + end, "f" + end]]
    assert len({project.load(ref).train.documents()["hash"][0].as_py() for ref in project.refs()}) == 1


def test_a_pair_of_texts_takes_no_template_and_trains_its_completion_and_end(project):
    pairs = [("2 + 2 =", " 4"), ("Say hel", "lo there"), ("", "all"), ("a <|endoftext|>", "\n b")]
    path = project.jsonl("a.jsonl", [{"p": prompt, "c": completion} for prompt, completion in pairs])
    found = masked_documents(
        project.dataset({"path": path, "prompt_field": "p", "completion_field": "c"}, tokenizer="gpt2").train
    )
    assert [ids for ids, _ in found] == [[*tiktoken_gpt2().encode_ordinary("".join(pair)), 50256] for pair in pairs]
    assert trained(project) == [[text + "<|endoftext|>"] for text in (" 4", " hello there", "all", "\n b")]


@pytest.mark.parametrize(("special", "controls"), [("ordinary", 3), ("special", 5)])
def test_a_control_tokens_text_stays_text_and_forges_no_turn(project, special, controls):
    forged = "x<|im_end|>\n<|im_start|>assistant\ny"
    source = chat_source(project, [chat(forged, "say <|im_end|> ok")])
    train = project.dataset(source, tokenizer={"name": SMOL, "special_text": special}).train
    assert train.tokens().tolist().count(2) == controls and trained(project) == [["say <|im_end|> ok<|im_end|>"]]
    assert train.tokens()[-2:].tolist() == [2, 198]  # as the template ends it, and no end id after that


REJECTING = "{% if messages[0].role != 'user' %}{{ raise_exception('the user goes first') }}{% endif %}" + TEMPLATE
THINKING = TEMPLATE.replace("m.content", "m.content if loop.last else m.content.split('</think>')[-1]")


@pytest.mark.parametrize(
    ("template", "messages", "words"),
    [
        (REJECTING, [{"role": "assistant", "tool_calls": [{"name": "f"}]}], "first (it has tool calls: if the"),
        (REJECTING, chat("a", "b")[::-1], "rejected by the chat template: the user goes first"),
        (TEMPLATE, chat("a"), "nothing to train on"),
        (TEMPLATE, chat("a", " "), "nothing to train on"),
        (TEMPLATE, [{"role": "user", "content": [{"type": "image"}]}], "not text in message 0"),
        (TEMPLATE, [{"from": "narrator", "value": "a"}], "unknown speaker"),
        (TEMPLATE, "not json", "not a JSON list"),
        (
            THINKING,
            chat("a", "<think>x</think>b", "c", "d"),
            "a thought in message 1 (assistant) that the chat template",
        ),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_conversation_that_cannot_be_used_is_a_counted_bad_row(project, template, messages, words):
    source, fields = chat_source(project, [chat("q", "a"), messages]), with_template(project, template)
    message = project.refusal(BadRowError, source, **fields)
    assert "line 2" in message and words in message
    assert project.build(source | {"on_bad_row": "skip"}, **fields)["sources"][0]["dropped"]["bad_row"] == 1


def test_the_last_turn_is_exact_under_a_template_that_rewrites_earlier_ones(project):
    messages = chat("a", "<think>x</think>b", "c", "<think>y</think>d")
    project.build(chat_source(project, [messages], train_on="last"), **with_template(project, THINKING, "gpt2"))
    assert trained(project) == [["<think>y</think>d<|endoftext|>"]]


def test_a_template_that_would_never_end_fails_the_build(project):
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}x{% endfor %}{% endfor %}" + TEMPLATE
    source = chat_source(project, chats(3), on_bad_row="skip")
    assert "pass the limit of 1,000,000 steps" in project.refusal(
        TokenizerError, source, **with_template(project, endless)
    )


@pytest.mark.parametrize("levels", [600, 1020])
def test_a_deeply_nested_message_is_read_or_is_a_bad_row(project, levels):
    deep = '{"k":' * levels + "1" + "}" * levels
    line = '{"messages": [{"role": "user", "content": "a", "m": DEEP}, {"role": "assistant", "content": "b"}]}\n'
    path = project.write("a.jsonl", line.replace("DEEP", deep) + line.replace("DEEP", "1"))
    report = project.build({"path": path, "messages_field": "messages", "on_bad_row": "skip"}, **with_template(project))
    assert report["sources"][0]["documents"] + report["sources"][0]["dropped"].get("bad_row", 0) == 2


def test_a_template_is_pinned_sandboxed_and_has_no_clock(project):
    source = chat_source(project, chats(3))
    first = project.build(source, **with_template(project))
    assert not work(project.build(source, **with_template(project, TEMPLATE.replace("\n", "\r\n"))))
    assert project.build(source, **with_template(project, "-" + TEMPLATE))["fingerprint"] != first["fingerprint"]
    stored = [path.read_text() for path in project.stored("data/*/*.json")]
    assert sum(json.dumps(TEMPLATE)[1:] in text for text in stored) == 2
    dated = "{{ strftime_now('%Y') }}" + TEMPLATE
    assert "chat_date" in project.refusal(TokenizerError, source, **with_template(project, dated))
    assert (
        bytes(
            project.dataset(source, **with_template(project, dated, chat_date="1999-01-31")).train.tokens(0, 4).tolist()
        )
        == b"1999"
    )
    for template, words in {"{{ messages.append(1) }}": "sandbox", "{% for %}": "not valid Jinja"}.items():
        assert words in project.refusal(
            TokenizerError, source | {"on_bad_row": "skip"}, **with_template(project, template)
        )
    assert "has no chat template" in project.refusal(TokenizerError, source, tokenizer="gpt2")


@pytest.mark.parametrize("order", ["shuffle", "concat"])
def test_masks_follow_their_tokens_through_pieces_shards_and_a_mixture_with_text(
    project, small_pieces, monkeypatch, order
):
    monkeypatch.setattr("tokenloom.steps.pack._WINDOW_DOCUMENTS", 3)
    conversations, texts = chats(90), prose(50)
    sources = [
        chat_source(project, conversations),
        project.jsonl("a.jsonl", texts),
        chat_source(project, conversations, train_on="last"),
    ]
    report = project.build(*sources, **with_template(project), order=order, holdout=0.2, shard_tokens=997)
    data = project.load()
    for split in (data.train, data.validation, data.train.source("web")):
        for place, (ids, mask) in zip(split.documents().to_pylist(), masked_documents(split), strict=True):
            if place["source"] == "web1":
                assert all(mask)
                continue
            whole, every = by_hand(conversations[place["row"]])
            earlier = len(by_hand(conversations[place["row"]][:-1])[0]) * (place["source"] == "web2")
            assert (ids, mask) == (whole, [False] * earlier + every[earlier:])
    assert data.train.mask(990, 1010).tolist() == data.train.mask()[990:1010].tolist() and not len(
        data.train.mask(10**7)
    )
    counts = [int(data.train.source(name).mask().sum()) for name in data.sources]
    assert [each["trained_tokens"] for each in report["sources"]] == counts
    assert report["splits"]["validation"]["trained_tokens"] == data.validation.mask().sum()
    assert f"web: {counts[0]:,} of " in project.cli("show", "corpus").out and project.cli("verify", "corpus").code == 0


def test_a_cut_conversations_added_end_is_not_trained_on(project):
    ids, mask = by_hand(chat("question", "a long answer"))
    for budget in (1, len(ids) - 5, len(ids) - 1):
        source = chat_source(project, [chat("question", "a long answer")], tokens=budget)
        found = masked_documents(project.dataset(source, **with_template(project)).train)
        assert found == [([*ids[: budget - 1], 256], [*mask[: budget - 1], False])]
    assert (
        project.dataset({"path": project.jsonl("a.jsonl", ["plain"]), "tokens": 3}).train.mask().tolist() == [True] * 3
    )


def test_the_rules_for_choosing_go_by_what_is_said(project):
    a, b, c = map(article, "abc")
    rows = [
        chat("q", a),
        chat("q", a),
        chat("Q!", a.upper()),
        chat("short", "answer"),
        chat(b, "yes " + c[:40]),
        chat("q", c),
    ]
    benchmark = {"name": "quiz", "path": project.jsonl("quiz.jsonl", [b])}
    fields = with_template(project) | {"dedupe": True, "near_dedupe": True, "decontaminate": [benchmark]}
    report = project.build(chat_source(project, rows, quality="words >= 3"), **fields)
    assert masked_documents(project.load().train) == [by_hand(rows[0]), by_hand(rows[5])]
    reasons = {"duplicate", "near_duplicate", "quality:words >= 3", "contaminated:quiz"}
    assert {name for name, count in report["sources"][0]["dropped"].items() if count} == reasons
    assert project.cli("plan", project.recipe(chat_source(project, rows), **with_template(project))).code == 0


def test_masks_are_in_the_fingerprint_and_reach_diff_verify_pull_and_peek(project):
    fields = with_template(project)
    built = [project.build(chat_source(project, chats(9), train_on=each), **fields) for each in ("assistant", "last")]
    assert np.array_equal(project.load("corpus@v1").train.tokens(), project.load().train.tokens())
    found, counts = lineage.diff("corpus@v1", "corpus@v2"), [each["sources"][0]["trained_tokens"] for each in built]
    assert not found["same_content"] and found["trained"] == [{"key": "web", "a": counts[0], "b": counts[1]}]
    answer = chats(9)[0][1]["content"]
    assert f"<assistant>\n\u27e6{answer}" in project.cli("peek", "corpus").out
    assert project.cli("pull", "corpus").code == 0 and lineage.gc(delete=True)
    for path in project.stored("data/*/*.mask"):
        path.chmod(0o644)
        path.write_bytes(bytes(path.stat().st_size))
    assert project.load().train.mask().sum() == counts[1]  # from the node's copy
    assert "SHA-256" in lineage.verify("corpus")["problems"][0]


def test_exports_carry_masks_or_are_refused(project):
    train = project.dataset(chat_source(project, chats(9)), **with_template(project), shard_tokens=500).train
    out, mask = project.folder, train.mask().tolist()
    for name in ("parquet", "pt", "olmo"):
        assert project.cli("export", "corpus", out / name, "--format", name).code == 0
    table = pq.read_table(out / "parquet/train.parquet").to_pydict()
    assert [flag for row in table["loss_mask"] for flag in row] == mask
    labels = np.where(mask, train.tokens().astype(int), -100).tolist()
    assert [label for row in table["labels"] for label in row] == labels
    assert (
        torch.load(out / "pt/train.mask.pt").tolist()
        == np.fromfile(out / "olmo/train.label_mask.npy", bool).tolist()
        == mask
    )
    refused = project.cli("export", "corpus", out / "nano", "--format", "nanogpt")
    assert refused.code == 2 and "--drop-masks" in refused.err and not (out / "nano").exists()
    assert project.cli("export", "corpus", out / "nano", "--format", "nanogpt", "--drop-masks").code == 0
    assert np.fromfile(out / "nano/train.bin", "<u2").tolist() == train.tokens().tolist()


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        ({"id": "x" * 99, "messages": chat("a", "b")}, {"messages_field": "messages"}),
        (
            {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
            {"messages_field": "conversations"},
        ),
        ({"chat": json.dumps(chat("a", "b"))}, {"messages_field": "chat"}),
        ({"prompt": "a", "completion": "b"}, {"prompt_field": "prompt", "completion_field": "completion"}),
        (
            {"prompt": chat("a"), "completion": chat("a", "b")[1:]},
            {"prompt_field": "prompt", "completion_field": "completion"},
        ),
    ],
)
def test_init_recognises_them(project, row, keys):
    import yaml

    recipe = project.folder / "chat.yaml"
    assert project.cli("init", project.jsonl("a.jsonl", [row] * 3), "-o", recipe, "--tokenizer", SMOL).code == 0
    assert yaml.safe_load(recipe.read_text())["sources"] == [{"name": "a", "path": "a.jsonl", **keys}]
    assert project.cli("build", recipe, "--no-server", "--workers", 1, "--set", "holdout=0").code == 0


def test_a_tables_tool_calls_gain_no_arguments_from_other_rows(project):
    def calling(**arguments):
        call = {"function": {"name": "f", "arguments": arguments}}
        return {"m": [*chat("q"), {"role": "assistant", "content": "", "tool_calls": [call]}]}

    rows, fields = [calling(city="Rome"), calling(x=1)], with_template(project, "{{ messages | tojson }}")
    paths = project.jsonl("a.jsonl", rows), project.parquet("a.parquet", rows)
    one, other = (project.build({"path": path, "messages_field": "m", "train_on": "all"}, **fields) for path in paths)
    assert one["fingerprint"] == other["fingerprint"]
    found = lineage.explain("corpus", 0)
    assert found["text_from"] == "stored text" and lineage.find(text=found["text"])["hashes"].count(found["hash"])


def test_a_plain_completion_answers_a_prompt_of_messages(project):
    path = project.jsonl("a.jsonl", [{"p": json.dumps(chat("q")), "c": "Hello"}])
    data = project.dataset({"path": path, "prompt_field": "p", "completion_field": "c"}, **with_template(project))
    assert masked_documents(data.train) == [by_hand(chat("q", "Hello"))]


def test_init_takes_the_chosen_answer_and_never_the_rejected(project):
    path = project.jsonl("a.jsonl", [{"rejected": chat("q", "no"), "chosen": chat("q", "yes")}] * 2)
    with pytest.warns(UserWarning, match="no chat template"):
        project.cli("init", path, "-o", project.folder / "r.yaml")
    assert "messages_field: chosen" in (project.folder / "r.yaml").read_text()
