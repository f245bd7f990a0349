"""The edits, alone and in a build."""

import json

import pytest
from pydantic import ValidationError

from tests.corpus import prose
from tests.project import work
from tests.reference import texts
from tokenloom import lineage
from tokenloom.curation import edits
from tokenloom.errors import RecipeError

FENCED = "```js\nx = a[1]\n\nx = a[1]\n// javascript\n```"
CHINESE = "今天天气很好\u3002" * 200


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("web_lines", "Home\n\n  It rained all day.[1][edit] \nTwo words[2]", "It rained all day."),
        ("web_lines", "Please enable JavaScript now\nOur Privacy Policy is here\nThis site uses cookies", ""),
        ("web_lines", f"a b {'c' * 1001}\na b {'c' * 1000}", f"a b {'c' * 1000}"),
        ("web_lines", f"首页\n{CHINESE}\n今天天气很好", f"{CHINESE}\n今天天气很好"),
        ("web_lines", f"Menu\n{FENCED}\nMenu", FENCED),
        ("web_lines", "```\nMenu\nnever closed at all", "never closed at all"),
        ("repeated_lines", "a\n\nb\n\n a \n\nc\nb", "a\n\nb\n\nc"),
        ("repeated_lines", f"{FENCED}\n{FENCED}", f"{FENCED}\n{FENCED}"),
        (
            "emails",
            "Ask jo.o'neil+x@mail.example.co.uk, 'müller@bär.de'.",
            "Ask email@example.com, 'email@example.com'.",
        ),
        ("emails", "请联系li@example.cn谢谢", "请联系email@example.com谢谢"),
        ("emails", "logo@2x.png, pkg@1.2.3, @name, a@b", "logo@2x.png, pkg@1.2.3, @name, a@b"),
        ("ips", "From 93.184.216.34:80, or 2606:4700::1111.", "From 192.0.2.1:80, or 2001:db8::1."),
        (
            "ips",
            "10.0.0.1 127.0.0.1 999.1.1.1 1.2.3.4.5 v1.2.3.4 2024:05",
            "10.0.0.1 127.0.0.1 999.1.1.1 1.2.3.4.5 v1.2.3.4 2024:05",
        ),
    ],
    ids=range(13),
)
def test_a_built_in_edit(name, before, after):
    assert edits.BUILT_IN[name](before, b"") == after


def test_a_pattern_that_would_backtrack_for_ever_ends():
    text = "a" * 100_000 + "!"
    assert edits.by_pattern({"replace": "(a+)+$", "with": ""})(text, b"") == text


def test_edits_apply_in_order_and_are_counted_and_shown(project):
    project.write("mine.py", "def tidy(text):\n    return text.upper()\n")
    rows = ["Teilen auf X\nKonto DE12 für jo@x.de", "Teilen auf Y", "plain"]
    steps = [{"drop_lines": "^Teilen auf "}, {"replace": r"\bDE(\d+)", "with": r"[\1 \\ ü\n]"}, "emails", "mine:tidy"]
    report = project.build({"path": project.jsonl("a.jsonl", rows), "edit": steps})
    assert texts(project.load().train) == ["KONTO [12 \\ Ü\\N] FÜR EMAIL@EXAMPLE.COM", "PLAIN"]
    assert [each["documents"] for each in report["sources"][0]["edits"]] == [2, 1, 1, 2]
    assert report["sources"][0]["dropped"] == {"blank": 1}
    assert "emails changed 1 document" in project.cli("show", "corpus").out
    assert "before_edits" not in lineage.explain("corpus", 0)
    assert lineage.explain("corpus", 0, before_edits=True)["before_edits"] == rows[0]
    assert [each["before_edits"] for each in lineage.peek("corpus", before_edits=True)["documents"]] == rows[::2]
    assert "jo@x.de" in project.cli("peek", "corpus", "--before-edits").out


def test_joined_rows_are_edited_as_one_document(project):
    path = project.jsonl("a.jsonl", ["a", "b", "a", "c", "d", "c"])
    assert texts(project.dataset({"path": path, "join_rows": 3, "edit": "repeated_lines"}).train) == ["a\nb", "c\nd"]
    assert [each["row"] for each in lineage.find(file=path, row=5)["matches"]] == [3]
    shown = lineage.explain("corpus", 0, before_edits=True)
    assert (shown["text_from"], shown["before_edits"]) == ("joined rows", "a\nb\na")


def rows_by_side(data):
    return [split.documents()["row"].to_pylist() for split in (data.train, data.validation)]


def test_no_edit_moves_a_document_across_the_holdout_or_into_the_sample(project, small_pieces):
    source = {"path": project.jsonl("a.jsonl", prose(300)), "sample": 0.7}
    plain = rows_by_side(project.dataset(source, holdout=0.3))
    for word in ("one", "two"):
        edited = project.dataset(source | {"edit": [{"replace": "^", "with": word}]}, holdout=0.3)
        assert rows_by_side(edited) == plain and all(text.startswith(word) for text in texts(edited.train))
    assert not work(project.build(source | {"edit": [{"replace": "^", "with": "two"}]}, holdout=0.3))


def test_texts_that_become_equal_stay_on_one_side(project):
    path = project.jsonl("a.jsonl", [f"{text} #{copy}" for copy in range(6) for text in prose(30)])
    report = project.build({"path": path, "edit": [{"replace": " #.", "with": ""}]}, holdout=0.4)
    data = project.load()
    assert report["sources"][0]["dropped"]["other_side"] and not set(texts(data.train)) & set(texts(data.validation))
    assert lineage.verify("corpus")["ok"]


def test_an_edited_copy_of_a_validation_only_text_is_not_trained_on(project):
    rows = prose(20)
    held = {"path": project.jsonl("held.jsonl", rows[:5]), "validation_only": True}
    data = project.dataset({"path": project.jsonl("a.jsonl", rows), "edit": [{"replace": "^", "with": "!"}]}, held)
    assert texts(data.train) == [f"!{row}" for row in rows[5:]]


def test_conversations_take_masks_and_replace_everywhere(project):
    call = {"type": "function", "function": {"name": "send", "arguments": {"id": "jo@x.de"}}}
    messages = [
        {"role": "user", "content": "I am a user at jo@x.de"},
        {"role": "assistant", "content": "From 93.184.216.34", "tool_calls": [call]},
    ]
    project.write(
        "chat.jinja",
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ m.tool_calls | default('') }}\n{% endfor %}",
    )
    source = {
        "path": project.jsonl("a.jsonl", [{"messages": messages}]),
        "messages_field": "messages",
        "train_on": "all",
    }
    tokenizer = {"name": "bytes", "chat_template": "chat.jinja"}
    project.build(source | {"edit": ["emails", "ips", {"replace": "user", "with": "guest"}]}, tokenizer=tokenizer)
    user, assistant = json.loads(lineage.explain("corpus", 0)["text"])
    assert (user["role"], user["content"]) == ("user", "I am a guest at email@example.com")
    assert assistant["content"] == "From 192.0.2.1" and "jo@x.de" not in str(assistant)
    with pytest.raises(ValidationError, match="only the edits emails, ips and replace"):
        project.build(source | {"edit": "web_lines"}, tokenizer=tokenizer)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ("web_line", 'did you mean "web_lines"'),
        ({"replace": "a"}, "with: TEXT"),
        ({"drop_lines": "(?<=a)b"}, "no look-around"),
        ({"replace": "a", "with": r"\1"}, "no such group"),
    ],
)
def test_a_wrong_edit_is_refused(project, edit, words):
    with pytest.raises(ValidationError, match=words):
        project.build({"path": "a.jsonl", "edit": [edit]})


def test_an_own_edit_that_fails_fails_the_build(project):
    project.write("mine.py", "def tidy(text):\n    return 1 / 0\n")
    source = {"path": project.jsonl("a.jsonl", ["a"]), "edit": "mine:tidy", "on_bad_row": "skip"}
    assert "ZeroDivisionError" in project.refusal(RecipeError, source)
