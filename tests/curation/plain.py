"""The rules of choosing, in plain Python and one text at a time, and English-like texts to try them on."""

import random
import re
import unicodedata
from collections import Counter

STOP_WORDS = ["the", "be", "to", "of", "and", "that", "have", "with"]
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def vocabulary(generator, count):
    return ["".join(generator.choices(_SYLLABLES, k=generator.randint(2, 4))) for _ in range(count)]


def article(label, words=120):
    """It passes every rule set, and shares no 5-gram with another label's."""
    generator = random.Random(f"article {label}")
    chosen = vocabulary(generator, words)
    chosen[::6] = generator.sample(STOP_WORDS * words, len(chosen[::6]))
    return "\n".join(" ".join(chosen[start : start + 12]).capitalize() + "." for start in range(0, words, 12))


def words(text):
    plain = "".join(each for each in unicodedata.normalize("NFKD", text).casefold() if not unicodedata.combining(each))
    return re.findall(r"[\u4e00-\u9fff]|[^\W_\u4e00-\u9fff]+", plain)


def similarity(one, other):
    first, second = ({tuple(each[at : at + 5]) for at in range(len(each) - 4)} for each in (words(one), words(other)))
    return len(first & second) / len(first | second)


def signals(text):
    tokens = text.split()
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    paragraphs = [each.strip() for each in re.split(r"\n\s*\n", text) if each.strip()]
    letters = sum(map(len, tokens))

    def share(part, whole):
        return part / max(1, whole)

    def closes(word):
        return bool(re.search(r"""[.!?]["']?$""", word))

    def dotted(line):
        return line.endswith(("...", "…"))

    prose = [line for line in lines if line[-1] in ".!?\"'" and not dotted(line) and len(line.split()) >= 3]
    found = {
        "characters": len(text),
        "words": len(tokens),
        "mean_word_length": share(letters, len(tokens)),
        "alphabetic_words": share(sum(any(map(str.isalpha, each)) for each in tokens), len(tokens)),
        "stop_words": sum(bool({word, word.title(), word.upper()} & set(tokens)) for word in STOP_WORDS),
        "hashes_per_word": share(text.count("#"), len(tokens)),
        "ellipses_per_word": share(text.count("...") + text.count("…"), len(tokens)),
        "line_breaks_per_word": share(text.count("\n"), len(tokens)),
        "curly_brackets": text.count("{"),
        "lorem_ipsum": text.lower().count("lorem ipsum"),
        "lines": len(lines),
        "bullet_lines": share(sum(line[0] in "-*•" for line in lines), len(lines)),
        "ellipsis_lines": share(sum(map(dotted, lines)), len(lines)),
        "punctuated_lines": share(sum(map(closes, lines)), len(lines)),
        "short_lines": share(sum(len(line) <= 30 for line in lines), len(lines)),
        "sentences": sum(max(1, sum(map(closes, line.split()))) for line in prose),
    }
    for name, parts in (("line", lines), ("paragraph", paragraphs)):
        again = [part for at, part in enumerate(parts) if part in parts[:at]]
        found[f"duplicate_{name}s"] = share(len(again), len(parts))
        found[f"duplicate_{name}_characters"] = share(sum(map(len, again)), len(text))
    for size in range(2, 11):
        grams = [tuple(tokens[at : at + size]) for at in range(len(tokens) - size + 1)]
        if size <= 4:
            repeated = [(count, len("".join(gram))) for gram, count in Counter(grams).items() if count > 1]
            count, length = max(repeated, default=(0, 0))
            found[f"top_{size}gram_characters"] = share(count * length, letters)
        else:
            covered = {at + step for at, gram in enumerate(grams) if gram in grams[:at] for step in range(size)}
            found[f"duplicate_{size}gram_characters"] = share(sum(len(tokens[at]) for at in covered), letters)
    return found
