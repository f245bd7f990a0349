"""Each part of each message reaches the ids, or its row is refused, or it is counted."""

import json

import pytest

from tests.chats import TEMPLATE, by_hand, chat, chat_source, masked_documents, with_template
from tests.corpus import prose
from tokenloom.errors import RecipeError, SourceError, TokenizerError

# Like Qwen's, it has a place for four roles and passes over any other.
FULL = (
    "{% for tool in tools or [] %}<tool>{{ tool | tojson }}{% endfor %}"
    "{% for m in messages if m.role in ['system', 'user', 'assistant', 'tool'] %}<{{ m.role }}>\n"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content or '' }}"
    "{% for call in m.tool_calls %}[{{ call.function.name }} {{ call.function.arguments | tojson }}]{% endfor %}"
    "{{ eos_token }}\n{% endfor %}{% if add_generation_prompt %}<assistant>\n{% endif %}"
)
LAST_THOUGHT = FULL.replace("if m.reasoning_content", "if m.reasoning_content and loop.last")
JOINS_ARGUMENTS = FULL.replace("call.function.arguments | tojson", "'' + call.function.arguments")
PRINTS_ARGUMENTS = FULL.replace("call.function.arguments | tojson", "call.function.arguments")
UNCLOSED = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
ASKED = {"role": "user", "content": "Tide?"}
FUNCTION = {"name": "tide", "arguments": {"port": "Hull"}}
AS_TEXT = {"name": "tide", "arguments": '{"port":"Hull"}'}
CALLED = '[tide {"port": "Hull"}]'


def shown(data):
    """Each document as text, with $ for the end id and its trained stretches between « and »."""
    found = []
    for ids, mask in masked_documents(data.train):
        characters = ["$" if each == 256 else chr(each) for each in ids]
        edges = [
            {(False, True): "«", (True, False): "»"}.get(pair, "")
            for pair in zip([False, *mask], [*mask, False], strict=True)
        ]
        found.append("".join(edge + each for edge, each in zip(edges, [*characters, ""], strict=True)))
    return found


def built(project, messages, template=FULL, row=None, **options):
    source = {"path": project.jsonl("a.jsonl", [{"m": messages, **(row or {})}]), "messages_field": "m", **options}
    (text,) = shown(project.dataset(source, **with_template(project, template)))
    return text


def test_a_role_is_read_as_the_usual_one_unless_the_template_knows_it(project):
    messages = [{"role": "developer", "content": "a"}, {"role": "prompter", "content": "b"}, chat("", "c")[1]]
    assert (
        built(project, messages)
        == built(project, messages, TEMPLATE)
        == "<system>\na$\n<user>\nb$\n<assistant>\n«c$»\n"
    )
    assert built(project, messages, FULL.replace("'tool']", "'developer']")).startswith("<developer>\na$\n<user>")


@pytest.mark.parametrize("template", [FULL, JOINS_ARGUMENTS, PRINTS_ARGUMENTS], ids=["encodes", "joins", "prints"])
def test_every_layout_of_a_call_and_its_result_is_written_alike(project, template):
    result = {"role": "tool", "content": '{"high": 6}'}
    layouts = [
        [{"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": FUNCTION}]}, result],
        [{"role": "assistant", "content": "", "tool_calls": [{"id": "1", "function": AS_TEXT}]}, result],
        [{"role": "assistant", "tool_calls": json.dumps([FUNCTION])}, {"role": "ipython", "content": {"high": 6}}],
        [{"role": "assistant", "content": None, "function_call": AS_TEXT}, result | {"role": "function"}],
        [{"role": "tool_call", "content": json.dumps(FUNCTION)}, result | {"role": "tool_response"}],
        [{"from": "function_call", "value": json.dumps(AS_TEXT)}, {"from": "observation", "value": '{"high": 6}'}],
        [{"role": "assistant", "content": [{"type": "tool_call", "value": json.dumps(FUNCTION)}]}, result],
        [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "1", "name": "tide", "input": {"port": "Hull"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": '{"high": 6}'}]},
        ],
    ]
    source = chat_source(project, [[ASKED, *layout] for layout in layouts])
    expected = f'<user>\nTide?$\n<assistant>\n«{CALLED}$»\n<tool>\n{{"high": 6}}$\n'
    assert shown(project.dataset(source, **with_template(project, template))) == [expected] * len(layouts)


def test_calls_in_messages_of_their_own_are_one_turn_with_the_text_before_them(project):
    call = {"role": "tool_call", "content": json.dumps(FUNCTION)}
    assert built(project, [*chat("Tide?", "Wait."), call, call]).endswith(f"«Wait.{CALLED}{CALLED}$»\n")


def test_parts_may_be_text_or_thoughts_under_any_of_their_names(project):
    parts = [
        {"type": "reasoning", "value": "hm"},
        {"type": "text", "value": "Hi"},
        {"type": "output_text", "text": "!"},
    ]
    assert built(project, [ASKED, {"role": "assistant", "content": parts}]).endswith("«(hm)Hi!$»\n")
    assert built(project, [ASKED, {"role": "assistant", "content": None, "refusal": "No."}]).endswith("«No.$»\n")


def test_a_flagged_turn_is_only_context(project):
    flags = [{"train": False}, {"weight": "0"}, {"weight": 0.0}, {"training": "false"}, {"loss": False}]
    flags += [{"loss_weight": 0}, {"masked": True}, {"content": [{"type": "text", "text": "b", "train": False}]}]
    first, answer, *rest = chat("a", "b", "c", "d")
    source = chat_source(project, [[first, answer | flag, *rest] for flag in flags])
    expected = "<user>\na$\n<assistant>\nb$\n<user>\nc$\n<assistant>\n«d$»\n"
    assert shown(project.dataset(source, **with_template(project))) == [expected] * len(flags)


@pytest.mark.parametrize(
    ("answer", "row", "template", "words"),
    [
        ({"role": "narrator"}, {}, FULL, "the role 'narrator', for which the chat template has no place"),
        (
            {"tool_calls": [FUNCTION]},
            {},
            TEMPLATE,
            "a tool call in message 1 (assistant) that the chat template leaves",
        ),
        ({"reasoning_content": "hm"}, {}, TEMPLATE, "leave_out: [reasoning]"),
        ({"function_calls": "tide()"}, {}, FULL, "a text in message 1"),
        ({}, {"tools": [{"name": "tide"}]}, TEMPLATE, "leave_out: [tools]"),
        ({}, {"functions": [{"name": "tide"}]}, TEMPLATE, "leave_out: [tools]"),
        ({}, {"system": "Be kind."}, FULL.replace("'system', ", ""), "leave_out: [system]"),
        ({}, {"images": ["a.png"]}, FULL, "has images"),
        (
            {"content": "head|tail"},
            {},
            TEMPLATE.replace("m.content", "m.content.split('|')[-1]"),
            "a text in message 1",
        ),
        (
            {"tool_calls": [FUNCTION, FUNCTION]},
            {},
            FULL.replace("m.tool_calls", "(m.tool_calls or [])[:1]"),
            "tool call",
        ),
        ({"tool_calls": [{"name": "tide", "arguments": "{port"}]}, {}, FULL, "not a JSON object"),
        ({"weight": 0.5}, {}, FULL, "weight: 0.5"),
        ({"train_detail": [{"begin_offset": 0, "train": False}]}, {}, FULL, "only a part"),
    ],
)
def test_a_part_that_would_vanish_makes_a_bad_row(project, answer, row, template, words):
    messages = [ASKED, chat("", "b")[1] | answer, *chat("c", "d")]
    for train_on in ("assistant", "all"):
        source = {
            "path": project.jsonl("a.jsonl", [{"m": messages, **row}]),
            "messages_field": "m",
            "train_on": train_on,
        }
        assert words in project.refusal(SourceError, source, **with_template(project, template))


def test_a_thought_that_goes_is_counted(project):
    first, answer, asked, last = chat("a", "b", "c", "d")
    thoughtful = [first, answer | {"thinking": "hm"}, asked, last | {"reasoning_content": "so"}]
    source = chat_source(project, [thoughtful, chat("e", "f"), chat("g", "<think>\nah\n</think>\n\nh")])
    summary = project.build(source | {"train_on": "last"}, **with_template(project, LAST_THOUGHT))
    assert summary["sources"][0]["left_out"] == {"reasoning": 1}
    assert shown(project.load())[0] == "<user>\na$\n<assistant>\nb$\n<user>\nc$\n<assistant>\n«(so)d$»\n"
    summary = project.build(source | {"leave_out": ["reasoning"]}, **with_template(project, FULL))
    assert summary["sources"][0]["left_out"] == {"reasoning": 2}
    expected = [by_hand(each) for each in (chat("a", "b", "c", "d"), chat("e", "f"), chat("g", "h"))]
    assert masked_documents(project.load().train) == expected
    assert "reasoning, from 2 conversations" in project.cli("show", "corpus").out


def test_signs_of_formatting_are_only_text_in_a_template_and_in_a_message(project):
    template = TEMPLATE.replace(">\n", ">%s{0}\n")
    assert built(project, chat("%(1)s", "5% {}"), template) == "<user>%s{0}\n%(1)s$\n<assistant>%s{0}\n«5% {}$»\n"


def test_options_reach_the_template_and_a_rows_own_win(project):
    rows = [{"m": chat("a", "b")}, {"m": chat("c", "d"), "chat_template_kwargs": {"mood": "own"}}]
    source, template = {"path": project.jsonl("a.jsonl", rows), "messages_field": "m"}, "{{ mood }}" + TEMPLATE
    data = project.dataset(source, **with_template(project, template, chat_options={"mood": "calm"}))
    assert [text.partition("<")[0] for text in shown(data)] == ["calm", "own"]
    misspelt = with_template(project, template, chat_options={"mod": 1})
    assert 'never reads (did you mean "mood"?)' in project.refusal(TokenizerError, source, **misspelt)


def test_where_no_token_closes_a_turn_the_next_roles_is_trained(project):
    assert built(project, chat("a", "b", "c", "d"), UNCLOSED) == "<user>a<assistant>«b<user>»c<assistant>«d<user>»"
    calling = [ASKED, {"role": "assistant", "tool_calls": [FUNCTION]}]
    assert built(project, calling, UNCLOSED).endswith(f"«{json.dumps(FUNCTION)}<tool>»")


@pytest.mark.parametrize("remote", [False, True])
def test_labels_give_the_mask_and_are_never_passed_over(project, http, remote):
    rows = [
        {"input_ids": [65, 66, 67, 68], "labels": [-100, -100, 67, 68]},
        {"input_ids": [69, 70, 71, 256, 0], "labels": [-100, 70, 71, -100, -100], "attention_mask": [1, 1, 1, 1, 0]},
        {"input_ids": [72, 73], "labels": [1, 0]},
    ]
    path = project.jsonl("a.jsonl", rows)
    source = {"path": http.url("a.jsonl") if remote else path, "ids_field": "input_ids"}
    assert "set labels_field: labels" in project.refusal(SourceError, source)
    assert shown(project.dataset(source | {"labels_field": "labels"})) == ["AB«CD$»", "E«FG»$", "«H»I$"]
    shifted = project.parquet("b.parquet", [{"input_ids": [65, 66], "labels": [66, -100]}])
    assert "must not be shifted" in project.refusal(
        SourceError, {"path": shifted, "ids_field": "input_ids", "labels_field": "labels"}
    )


def test_a_system_prompt_in_parts_and_functions_beside_tools_are_written(project):
    row = {
        "system": [{"type": "text", "text": "s"}],
        "tools": [{"name": "a"}],
        "functions": [{"name": "a"}, {"name": "b"}],
    }
    tools = '<tool>{"name": "a"}<tool>{"type": "function", "function": {"name": "b"}}'
    assert built(project, chat("q", "r"), row=row) == tools + "<system>\ns$\n<user>\nq$\n<assistant>\n«r$»\n"


def test_a_plain_pair_loses_its_system_prompt_only_when_asked(project):
    path = project.jsonl("a.jsonl", [{"system": "Be brief.", "p": "Tide?", "c": " High."}])
    source = {"path": path, "prompt_field": "p", "completion_field": "c"}
    assert "has a system prompt that a plain pair leaves out" in project.refusal(SourceError, source)
    assert shown(project.dataset(source | {"leave_out": ["system"]})) == ["Tide?« High.$»"]
    assert shown(project.dataset(source | {"prompt_field": ["system", "p"]})) == ["Be brief.\n\nTide?« High.$»"]


def test_several_fields_make_a_prompt_with_or_without_the_template(project):
    rows = [
        {"instruction": "Add.", "input": "1 2", "output": 3},
        {"instruction": "Greet.", "input": "", "output": "Hi", "system": "S", "history": [["a", "b"]]},
    ]
    pair = {"prompt_field": ["instruction", "input"], "completion_field": "output"}
    source = {"path": project.jsonl("a.jsonl", rows), **pair}
    assert shown(project.dataset(source | {"as_chat": True}, **with_template(project))) == [
        "<user>\nAdd.\n\n1 2$\n<assistant>\n«3$»\n",
        "<system>\nS$\n<user>\na$\n<assistant>\nb$\n<user>\nGreet.$\n<assistant>\n«Hi$»\n",
    ]
    assert "set as_chat: true" in project.refusal(SourceError, source)
    assert shown(project.dataset({"path": project.jsonl("b.jsonl", rows[:1]), **pair})) == ["Add.\n\n1 2«3$»"]
    assert 'did you mean "input"' in project.refusal(
        RecipeError, source | {"prompt_field": ["instruction", "inptu"], "as_chat": True}, **with_template(project)
    )


def test_a_preference_pair_is_its_prompt_and_chosen_answer_and_both_answers_are_searched(project):
    (leaked,) = prose(1, "benchmark")
    asked, chosen, rejected = chat("a", "b", "c"), chat("", "d")[1], chat("", "e")[1]
    rows = [
        {"prompt": asked, "chosen": [chosen], "rejected": [rejected]},
        {"prompt": asked, "chosen": "d", "rejected": "e"},
        {"prompt": asked, "chosen": chosen, "rejected": rejected},
        {"prompt": "c", "chosen": [*asked, chosen], "rejected": [*asked, rejected]},
        {"prompt": asked, "chosen": "f", "rejected": leaked},
    ]
    source = {"path": project.jsonl("a.jsonl", rows), "rejected_field": "rejected"}
    settings = {
        "decontaminate": [{"name": "exam", "path": project.jsonl("exam.jsonl", [leaked])}],
        **with_template(project),
    }
    expected = "<user>\na$\n<assistant>\nb$\n<user>\nc$\n<assistant>\n«d$»\n"
    data = project.dataset(source | {"prompt_field": "prompt", "completion_field": "chosen"}, **settings)
    assert shown(data) == [expected] * 4
    implicit = source | {"path": project.jsonl("b.jsonl", rows[3:4]), "messages_field": "chosen"}
    assert shown(project.dataset(implicit, **settings)) == [expected]


def test_a_transform_may_give_messages_among_texts(project, http):
    code = """
def read(row):
    messages = [{"role": "user", "content": row["text"]}, {"role": "assistant", "content": "b"}]
    return {"1": messages, "2": "plain", "3": {"messages": messages, "system": "S"}}[row["text"]]
"""
    project.write("layout.py", code)
    path = project.jsonl("a.jsonl", ["1", "2", "3"])
    for place in (path, http.url("a.jsonl")):
        assert shown(project.dataset({"path": place, "transform": "layout:read"}, **with_template(project))) == [
            "<user>\n1$\n<assistant>\n«b$»\n",
            "«plain$»",
            "<system>\nS$\n<user>\n3$\n<assistant>\n«b$»\n",
        ]
    assert "no chat template" in project.refusal(TokenizerError, {"path": path, "transform": "layout:read"})


def test_near_copies_go_by_calls_and_thoughts_and_not_by_the_system_message(project):
    system, said = (
        {"role": "system", "content": " ".join(prose(12, "system"))},
        [" ".join(f"w{n}x{k}" for k in range(20)) for n in range(60)],
    )
    unrelated = [[system, *chat(text[:40], text[40:80])] for text in said[:20]]
    unrelated += [[ASKED, {"role": "assistant", "content": "So.", "thinking": text}] for text in said[20:40]]
    unrelated += [
        [ASKED, {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"q": t}}]}] for t in said[40:]
    ]
    data = project.dataset(chat_source(project, unrelated), near_dedupe=True, **with_template(project, FULL))
    assert len(data.train.documents()) == 60


def test_a_benchmark_is_found_in_thoughts_arguments_and_results(project):
    question = "\n".join(f"word{number} other{number}" for number in range(10))
    answers = [
        [{"role": "assistant", "content": "So.", "reasoning_content": question}],
        [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": json.dumps({"q": [question]})}]}],
        [{"role": "tool", "content": json.dumps({"q": question})}, {"role": "assistant", "content": "So."}],
        [{"role": "assistant", "content": "Clean."}],
    ]
    exam = [{"name": "exam", "path": project.jsonl("exam.jsonl", [question])}]
    source = chat_source(project, [[ASKED, *answer] for answer in answers])
    (kept,) = shown(project.dataset(source, decontaminate=exam, **with_template(project, FULL)))
    assert "Clean." in kept
