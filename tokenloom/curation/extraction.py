"""From a web page's HTML to its text, by resiliparse or trafilatura."""

from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

from tokenloom.curation.edits import code_marks
from tokenloom.errors import RecipeError

_PLAIN = {"alt_texts": False, "list_bullets": False}
_NEXT_TO_NOTHING = 500  # characters, as are the next two
_FULL_OF_PARAGRAPHS = 1000
_PARAGRAPH = 80
_FURNITURE = ["nav", "header", "footer", "aside"]


class Extracted(NamedTuple):
    text: str
    code: bytes  # marks the lines that are in its code blocks, for the edits to spare


@cache
def extractor_version(extractor: str) -> str:
    """What a cache key holds of the libraries, any release of which may give other text."""
    libraries = ["resiliparse", "w3lib", *(["trafilatura"] if extractor == "trafilatura" else [])]
    try:
        return ", ".join(f"{name} {version(name)}" for name in libraries)
    except PackageNotFoundError as error:
        raise RecipeError(f'extract: {extractor} needs {error.name}: pip install "tokenloom[trafilatura]"') from None


def extract(html: str, extractor: str) -> Extracted:
    """A page's text. The parsers are native code, so a build calls this in a process that it can afford to lose."""
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    tree = HTMLTree.parse(html)
    if extractor == "trafilatura":
        import trafilatura

        text = trafilatura.extract(html, include_comments=False, deduplicate=False) or ""
    elif extractor == "all":
        text = extract_plain_text(tree, **_PLAIN)
    else:
        text = _main_text(tree)
    blocks = tree.body.get_elements_by_tag_name("pre") if tree.body else []
    return Extracted(text, code_marks(extract_plain_text(block.html) for block in blocks))


def _main_text(tree: Any) -> str:
    """resiliparse goes by the names of classes, and on some sites takes the article itself for a widget.

    So a page that gives next to nothing gives its longest article instead, if that is full of paragraphs.
    """
    from resiliparse.extract.html2text import extract_plain_text

    text: str = extract_plain_text(tree, main_content=True, comments=False, **_PLAIN)
    if len(text) >= _NEXT_TO_NOTHING or not tree.body:
        return text
    select = tree.body.query_selector_all
    article = max(select("article") or select("main") or [tree.body], key=lambda element: len(element.text))
    whole: str = extract_plain_text(article.html, skip_elements=_FURNITURE, **_PLAIN)
    in_paragraphs = sum(len(line) for line in whole.split("\n") if len(line) >= _PARAGRAPH)
    return whole if in_paragraphs >= _FULL_OF_PARAGRAPHS else text
