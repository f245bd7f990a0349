"""The rule sets of `quality`: named conditions over signals, which a document must all meet."""

from collections.abc import Mapping, Sequence

from tokenloom.curation.conditions import parse
from tokenloom.errors import RecipeError, suggestion

RULE_SETS = {
    # Rae et al. 2021, "Scaling Language Models", appendix A.1.1. English only: stop_words.
    "gopher": {
        "words": "words BETWEEN 50 AND 100000",
        "mean_word_length": "mean_word_length BETWEEN 3 AND 10",
        "hashes": "hashes_per_word <= 0.1",
        "ellipses": "ellipses_per_word <= 0.1",
        "bullet_lines": "bullet_lines <= 0.9",
        "ellipsis_lines": "ellipsis_lines <= 0.3",
        "alphabetic_words": "alphabetic_words >= 0.8",
        "stop_words": "stop_words >= 2",
    },
    # The same paper's table A1.
    "repetition": {
        "paragraphs": "duplicate_paragraphs <= 0.3",
        "paragraph_characters": "duplicate_paragraph_characters <= 0.2",
        "lines": "duplicate_lines <= 0.3",
        "line_characters": "duplicate_line_characters <= 0.2",
        "top_2gram": "top_2gram_characters <= 0.2",
        "top_3gram": "top_3gram_characters <= 0.18",
        "top_4gram": "top_4gram_characters <= 0.16",
        "5grams": "duplicate_5gram_characters <= 0.15",
        "6grams": "duplicate_6gram_characters <= 0.14",
        "7grams": "duplicate_7gram_characters <= 0.13",
        "8grams": "duplicate_8gram_characters <= 0.12",
        "9grams": "duplicate_9gram_characters <= 0.11",
        "10grams": "duplicate_10gram_characters <= 0.1",
    },
    # Raffel et al. 2020, "Exploring the Limits of Transfer Learning", section 2.2: its rules for whole pages.
    "c4": {
        "lorem_ipsum": "lorem_ipsum = 0",
        "curly_brackets": "curly_brackets = 0",
        "sentences": "sentences >= 5",
    },
    # Penedo et al. 2024, "The FineWeb Datasets", with the thresholds of its code.
    "fineweb": {
        "punctuated_lines": "punctuated_lines >= 0.12",
        "short_lines": "short_lines <= 0.67",
        "duplicate_lines": "duplicate_line_characters <= 0.01",
        "line_breaks": "line_breaks_per_word <= 0.3",
    },
}


def rules_of(quality: Sequence[str]) -> dict[str, str]:
    """Each rule's reason and its condition, in order. An entry is a set, one rule such as gopher.words, or SQL."""
    rules: dict[str, str] = {}
    for entry in quality:
        name, dot, only = entry.partition(".")
        chosen = {rule: sql for rule, sql in RULE_SETS.get(name, {}).items() if rule == only or not dot}
        rules |= {f"quality:{name}.{rule}": sql for rule, sql in chosen.items()} or {f"quality:{entry}": entry}
    return rules


def limits_of(rules: Mapping[str, str]) -> dict[str, list[float]]:
    """The signals that the rules use, and the numbers that each is compared with."""
    limits: dict[str, set[float]] = {}
    for label, sql in rules.items():
        try:
            condition = parse(sql)
        except RecipeError as error:
            raise RecipeError(f"{label} {error}") from None
        for name in condition.fields:
            limits.setdefault(name, set()).update(value for field, value in condition.limits if field == name)
    return {name: sorted(values) for name, values in limits.items()}


def check_signals(rules: Mapping[str, str], is_text: Mapping[str, bool | None]) -> None:
    """`is_text` has every signal, with None where it is not known."""
    known = [*RULE_SETS, *(f"{name}.{rule}" for name, named in RULE_SETS.items() for rule in named), *is_text]
    for label, sql in rules.items():
        for name, kind, _ in parse(sql).uses:
            if name not in is_text:
                raise RecipeError(
                    f'{label}: "{name}" is no signal or rule set{suggestion(name, known)}; the sets are '
                    f"{', '.join(RULE_SETS)}, and the signals {', '.join(is_text)}. A row's own fields go in where"
                )
            if kind != "any" and is_text[name] not in (None, kind in ("text", "time")):
                raise RecipeError(
                    f'{label}: "{name}" is {"text" if is_text[name] else "a number"}, and is used otherwise'
                )
