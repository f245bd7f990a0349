"""The keys that clean web pages, and the `language` of any source, from some of its first documents."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from itertools import islice

from tokenloom.curation.language_signals import identify
from tokenloom.drafting.survey import Options
from tokenloom.sources.documents import read_piece
from tokenloom.sources.formats import page_format
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.pieces import Piece, cut_files
from tokenloom.sources.reading import Reading

_TEXTS = 120  # that are looked at
_LONG_ENOUGH = 300  # characters, for a text's language to count
_FEWEST_TEXTS = 20
_NEARLY_ALL = 0.9
_FURNITURE = "(?i)^(skip to|jump to|(back|scroll) to top).{0,30}$|^.{0,80}all rights reserved.{0,80}$"
_ENGLISH = {"the", "of", "and", "to"}


def page_options(files: list[InputFile], file_format: str) -> Options:
    options: Options = {} if file_format == "auto" else {"format": (file_format, "as was asked")}
    options["extract"] = "main", "the main text of each page; all or trafilatura are the other choices"
    edits = ["web_lines", "repeated_lines", {"drop_lines": _FURNITURE}, "emails", "ips"]
    options["edit"] = edits, "menus and notices go, and addresses are masked"
    found = _languages(_first_texts(files, file_format))
    if common := [code for code, count in found.most_common() if 10 * count >= found.total()]:
        shares = ", ".join(f"{code} {count / found.total():.0%}" for code, count in found.most_common(6))
        options["language"] = common, f"other languages go; its first pages are {shares}"
    rules = ["gopher", "repetition", "c4", "-c4.curly_brackets", "fineweb", "-fineweb.duplicate_lines"]
    options["quality"] = rules, "the two that are taken out would drop pages for their code"
    if any((page_format(file.name) or file_format) == "warc" for file in files):
        options["keep_fields"] = ["url"], "pages also have date, id and title"
    return options


def language_options(texts: list[str]) -> Options:
    """For long texts that are nearly all in one language other than English."""
    long = [text for text in texts if len(text) >= _LONG_ENOUGH]
    if len(long) < max(_FEWEST_TEXTS, _NEARLY_ALL * len(texts)):
        return {}
    long = long[:: -(-len(long) // _TEXTS)]
    if 2 * sum(len(_ENGLISH & set(text.lower().split())) > 2 for text in long) > len(long):
        return {}
    for code, count in _languages(long).most_common(1):
        if code not in ("en", "zxx") and count >= _NEARLY_ALL * len(long):
            return {"language": (code, "other languages go, and the rule sets of quality fit this one")}
    return {}


def _languages(texts: Iterable[str]) -> Counter[str]:
    codes = (identify(text)[0] for text in texts if len(text) >= _LONG_ENOUGH)
    return Counter(code for code in codes if code and code != "zxx")  # which stands for no language


def _first_texts(files: list[InputFile], file_format: str) -> list[str]:
    """From the first piece of some files, evenly spaced."""
    reading = Reading(format=file_format)
    most_files = 4 if files[0].remote or page_format(files[0].name) == "warc" else _TEXTS
    chosen = files[:: -(-len(files) // most_files)]
    texts: list[str] = []
    for file in chosen:
        with closing(cut_files([file], reading, 0)) as pieces:
            contents = (
                each for batch in read_piece(Piece([file], next(pieces, [])), reading) for each in batch.contents
            )
            texts += islice((each for each in contents if isinstance(each, str) and each), _TEXTS)
    return texts
