"""What `search` should find in one document, worked out a character at a time."""

import unicodedata


def kind_of(character):
    category = unicodedata.category(character)
    if character.isspace():
        return "space"
    if category == "Cf" or "\u0300" <= character <= "\u036f":
        return "unseen"
    if category[0] == "M":
        return "mark"
    if category[0] not in "LN":
        return "punctuation"
    return "alone" if unicodedata.name(character).startswith(("CJK", "HIRAGANA", "KATAKANA", "THAI")) else "letter"


def words_of(text, punctuation_parts):
    """Each normalised word, with its first letter's number and the characters at which it starts and ends."""
    folded = unicodedata.normalize("NFKD", text).casefold()
    places = [at for at, each in enumerate(text) for _ in unicodedata.normalize("NFKD", each).casefold()]
    words, before = [], "space"
    for number, (character, at) in enumerate(zip(folded, places, strict=True)):
        kind = kind_of(character)
        if kind == "unseen" or (kind == "punctuation" and not punctuation_parts):
            continue
        if kind not in ("space", "punctuation"):
            if before in ("space", "punctuation") or kind == "alone" or (before == "alone" and kind != "mark"):
                words.append(["", number, at, at])
            words[-1][0] += character
            words[-1][3] = at + 1
        before = kind
    return words


def occurrences(text, phrase, ignore_case):
    """The characters at which each starts and ends."""
    if not ignore_case:
        return [(at, at + len(phrase)) for at in range(len(text)) if text.startswith(phrase, at)]
    found = {}
    for punctuation_parts in (True, False):
        wanted, words = [word[0] for word in words_of(phrase, punctuation_parts)], words_of(text, punctuation_parts)
        for first in range(len(words)):
            run = words[first : first + len(wanted)]
            if [word[0] for word in run] == wanted:
                found[run[0][1]] = run[0][2], run[-1][3]
    return [found[first] for first in sorted(found)]
