"""The edits: pure functions from a text to a cleaner one.

The built-in edits of lines spare code: the lines that extraction has marked, and Markdown's fenced blocks.
"""

import ipaddress
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tokenloom.hashing import Named
from tokenloom.messages import records_of, stored

Change = Callable[[str, bytes], str]  # from a text and its `code_marks`

EMAIL, IPV4, IPV6 = "email@example.com", "192.0.2.1", "2001:db8::1"  # all three are reserved for examples

_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})")
_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)\]")
_NOTICES = re.compile("javascript|terms of use|privacy policy|cookie policy|uses? cookies|use of cookies")
_UNSPACED = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_FEWEST_WORDS = 3
_UNSPACED_WORD = 2  # characters, about
_LONGEST_WORD = 1000
_LATIN = (
    r"A-Za-z0-9\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f"  # in scripts without spaces, other letters adjoin an address
)
_EMAIL = re.compile(
    rf"(?<![{_LATIN}_%+.'-])(['.]{{0,8}})[{_LATIN}_%+-][{_LATIN}_%+.'-]{{0,63}}@(?:[{_LATIN}-]{{1,63}}\.){{1,8}}"
    r"(?!(?:png|jpe?g|gif|svg|webp)\b)[A-Za-z]{2,24}(?![A-Za-z])"
)
_IPV4 = re.compile(r"[0-9](?<![A-Za-z0-9.].)[0-9]{0,2}(?:\.[0-9]{1,3}){3}(?![A-Za-z0-9]|\.[0-9])")
_IPV6 = re.compile(r"[23](?<![A-Za-z0-9:].)[0-9A-Fa-f]{3}:[0-9A-Fa-f:]{1,34}[0-9A-Fa-f](?![A-Za-z0-9])")
_NOT_SAID = ("role", "type", "id", "tool_call_id")  # the keys of a message that hold no one's words
_SETTINGS = ("left_out", "train_on")  # and such keys beside the messages


def code_marks(blocks: Iterable[str]) -> bytes:
    """A checksum of each line of these blocks. A mark goes by its line's words, so it outlasts other edits."""
    marks = {_mark(line) for block in blocks for line in block.split("\n") if line.strip()}
    return np.array(sorted(marks), "<u4").tobytes()


def _mark(line: str) -> int:
    return zlib.crc32("".join(line.split()).encode("utf-8", "replace"))


def _lines(text: str, code: bytes) -> Iterable[tuple[str, bool]]:
    """Each line, and whether it is code."""
    lines = text.split("\n")
    is_code = _fenced(lines) if "```" in text or "~~~" in text else [False] * len(lines)
    marks = set(np.frombuffer(code, "<u4").tolist())
    first_blank = None  # of those that have followed the last marked line
    for number, line in enumerate(lines if marks else ()):
        if not line.strip():
            continue
        if _mark(line) in marks:
            first = number if first_blank is None else first_blank
            is_code[first : number + 1] = [True] * (number + 1 - first)
            first_blank = number + 1
        else:
            first_blank = None
    return zip(lines, is_code, strict=True)


def _fenced(lines: list[str]) -> list[bool]:
    """Which lines lie in fenced blocks. A fence that is never closed is no code block, but a rule or a typo."""
    is_code = [False] * len(lines)
    first, opening = 0, ""
    for number, line in enumerate(lines):
        if not (fence := _FENCE.match(line)):
            continue
        if not opening:
            first, opening = number, fence[1]
        elif line.strip().startswith(opening) and not line.strip().strip(opening[0]):
            is_code[first : number + 1] = [True] * (number + 1 - first)
            opening = ""
    return is_code


def web_lines(text: str, code: bytes) -> str:
    """C4's rules for lines, as FineWeb uses them: with no rule that a line must end in a stop."""
    kept = []
    for line, is_code in _lines(text, code):
        if is_code:
            kept.append(line)
        elif _is_prose(plain := _CITATION.sub("", line).strip()):
            kept.append(plain)
    return "\n".join(kept)


def _is_prose(line: str) -> bool:
    words = line.split()
    if len(words) < _FEWEST_WORDS or len(line) > _LONGEST_WORD:
        words = _UNSPACED.sub(" ", line).split()
        count = len(words) + len(_UNSPACED.findall(line)) // _UNSPACED_WORD
        if count < _FEWEST_WORDS or max(map(len, words), default=0) > _LONGEST_WORD:
            return False
    return not _NOTICES.search(line.lower().replace("\xa0", " "))


def repeated_lines(text: str, code: bytes) -> str:
    """Each line once. The blank lines after a line that goes go with it."""
    kept, seen = [], set[str]()
    dropping = False
    for line, is_code in _lines(text, code):
        words = line.strip()
        if is_code:
            dropping = False
        elif words:
            dropping = words in seen
            seen.add(words)
        if not dropping:
            kept.append(line)
    return "\n".join(kept)


def emails(text: str, code: bytes) -> str:
    return _EMAIL.sub(rf"\1{EMAIL}", text) if "@" in text else text


def ips(text: str, code: bytes) -> str:
    """Replace public IP addresses. The others name nobody, and manuals are full of them."""

    def masked(match: re.Match[str]) -> str:
        try:
            address = ipaddress.ip_address(match[0])
        except ValueError:
            return match[0]
        if not address.is_global or address.is_multicast:
            return match[0]
        return IPV4 if address.version == 4 else IPV6

    return _IPV6.sub(masked, _IPV4.sub(masked, text))


BUILT_IN: dict[str, Change] = {each.__name__: each for each in (web_lines, repeated_lines, emails, ips)}


def by_pattern(edit: Mapping[str, str]) -> Change:
    """A `drop_lines` or a `replace`. These do as they are told, in code too."""
    from tokenloom import patterns

    if "replace" in edit:
        replace = patterns.replacer(edit["replace"], edit["with"])
        return lambda text, code: replace(text)
    matches = patterns.compiled(edit["drop_lines"]).search
    return lambda text, code: "\n".join(line for line in text.split("\n") if not matches(line.removesuffix("\r")))


def in_conversation(change: Change, conversation: Named) -> Named:
    """The conversation with a change made to all that is said in it: texts, thoughts, calls, results and tools."""

    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: item if key in _NOT_SAID and _is_a_name(item) else changed(item) for key, item in value.items()
            }
        if isinstance(value, list):
            return list(map(changed, value))
        return change(value, b"") if isinstance(value, str) else value

    records, rest = records_of(conversation)
    others: Any = {key: value if key in _SETTINGS else changed(value) for key, value in rest.items()}
    edited = changed(records)
    return conversation if (edited, others) == (records, rest) else stored(edited, others)


def _is_a_name(value: Any) -> bool:
    """A call's arguments may have such keys too, with anything under them."""
    return isinstance(value, str) and bool(re.fullmatch(r"[\w-]+", value))
