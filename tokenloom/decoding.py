"""Bytes to text, by a byte order mark or else by the declared encoding. Nothing is guessed here."""

import codecs

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, which is its prefix
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]


def encoding_of(head: bytes, declared: str) -> str:
    return next((name for mark, name in _MARKS if head.startswith(mark)), declared)


def decode_file(data: bytes) -> str:
    """A small file that has no encoding option, such as a recipe."""
    try:
        text = data.decode(encoding_of(data, "utf-8"))
    except UnicodeError:
        text = None
    if text is None or "\0" in text[:2]:  # as UTF-16 has, which may pass for UTF-8
        raise ValueError("it is not UTF-8; save it as UTF-8")
    return text
