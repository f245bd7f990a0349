"""The rule sets of `quality`: named conditions over signals, which a document must all meet."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn

from tokenloom.curation.conditions import parse
from tokenloom.errors import RecipeError, suggestion
from tokenloom.languages import UNSPACED

RULE_SETS = {
    # Rae et al. 2021, "Scaling Language Models", appendix A.1.1.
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
    # The first version of the paper asks for 5 sentences, as its code does. Later versions say 3.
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


_NAMED = [*RULE_SETS, *(f"{name}.{rule}" for name, named in RULE_SETS.items() for rule in named)]
# The rules that count what lies between spaces.
_NEED_SPACES = re.compile(
    r"gopher\.(words|mean_word_length|hashes|ellipses|alphabetic_words|stop_words)"
    r"|repetition\..*grams?|c4\.sentences|fineweb\.(line_breaks|short_lines)"
)
_NO_STOPS = ("th", "lo", "km", "dz")  # their sentences end in a space, or in a mark that the signals do not know
_SHORT_OR_LONG_WORDS = ("ko", "vi", "fi", "kn", "ml", "qu", "ta", "te", "xh", "zu")  # on average near 3 or 10


def rules_of(quality: Sequence[str]) -> dict[str, str]:
    """Each rule's reason and its condition, in order.

    An entry is a set, one rule such as gopher.words, either of those after a minus to take it out, or SQL.
    """
    rules: dict[str, str] = {}
    taken_out: set[str] = set()
    for entry in quality:
        if re.fullmatch(r"-[\w.]+", entry):
            taken_out |= _named(entry[1:]).keys() or _refuse_unknown(entry[1:])
        else:
            rules |= _named(entry) or {f"quality:{entry}": entry}
    return {label: sql for label, sql in rules.items() if label not in taken_out}


def _named(entry: str) -> dict[str, str]:
    name, dot, only = entry.partition(".")
    return {f"quality:{name}.{rule}": sql for rule, sql in RULE_SETS.get(name, {}).items() if rule == only or not dot}


def _refuse_unknown(entry: str) -> NoReturn:
    raise RecipeError(f'quality: there is no rule "{entry}" to take out{suggestion(entry, _NAMED)}')


def for_languages(rules: Mapping[str, str], languages: Sequence[str], listed: Collection[str]) -> dict[str, str]:
    """The rule that keeps these languages, and then the others, fitted to them. Some are `listed` with stop words."""
    fitted = {"language": _is_in(languages)}
    for label, sql in rules.items():
        name = label.removeprefix("quality:")
        exempt = set(UNSPACED) if _NEED_SPACES.fullmatch(name) else set()
        if name == "gopher.stop_words":
            exempt |= set(languages) - set(listed)
        elif name == "fineweb.punctuated_lines":
            exempt |= set(_NO_STOPS)
        elif name == "gopher.mean_word_length" and (unusual := set(languages) & set(_SHORT_OR_LONG_WORDS)):
            sql = f"{sql} OR ({_is_in(unusual)} AND mean_word_length BETWEEN 2 AND 15)"
        exempt &= set(languages)
        if exempt != set(languages):
            fitted[label] = f"{_is_in(exempt)} OR ({sql})" if exempt else sql
    return fitted


def _is_in(languages: Collection[str]) -> str:
    return f"language IN ({', '.join(map(repr, sorted(languages)))})"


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


def check_signals(rules: Mapping[str, str], is_text: Mapping[str, bool | None], rank_by: str | None = None) -> None:
    """Refuse a rule that misuses a signal. `is_text` has every signal, with None where it is not known."""
    known = [*_NAMED, *is_text]
    conditions = {label: parse(sql) for label, sql in rules.items()}
    if rank_by:
        conditions["rank_by"] = parse(rank_by, "number")
    for label, condition in conditions.items():
        for name, kind, _ in condition.uses:
            if name not in is_text:
                raise RecipeError(
                    f'{label}: "{name}" is no signal or rule set{suggestion(name, known)}; the sets are '
                    f"{', '.join(RULE_SETS)}, and the signals {', '.join(is_text)}. A row's own fields go in where"
                )
            if kind != "any" and is_text[name] not in (None, kind in ("text", "time")):
                raise RecipeError(
                    f'{label}: "{name}" is {"text" if is_text[name] else "a number"}, and is used otherwise'
                )
