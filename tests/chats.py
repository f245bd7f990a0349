"""Conversations to build from, and a template that is plain enough to follow by hand."""

from tests.corpus import prose

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>\n{% endif %}"
)
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def chat(*contents):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(contents)]


def chats(count, label="c"):
    texts = iter(prose(6 * count, label))
    return [chat(*(next(texts) for _ in range(2 + 2 * (number % 3)))) for number in range(count)]


def by_hand(messages, trained=("assistant",)):
    """The ids and mask of TEMPLATE under the `bytes` tokenizer."""
    ids, mask = [], []
    for message in messages:
        header, body = list(f"<{message['role']}>\n".encode()), [*message["content"].encode(), 256]
        ids += [*header, *body, 10]
        mask += [False] * len(header) + [message["role"] in trained] * len(body) + [False]
    return ids, mask


def with_template(project, source=TEMPLATE, name="bytes", **options):
    return {"tokenizer": {"name": name, "chat_template": project.write("mine.jinja", source), **options}}


def chat_source(project, conversations, name="chats.jsonl", **options):
    return {"path": project.jsonl(name, [{"m": each} for each in conversations]), "messages_field": "m", **options}


def masked_documents(split):
    ids, mask = split.tokens().tolist(), split.mask().tolist()
    spans = [slice(each["start"], each["start"] + each["length"]) for each in split.documents().to_pylist()]
    return [(ids[span], mask[span]) for span in spans]
