"""Web pages and WARC files, written by hand to the formats' specifications."""

import gzip
import html
import random

_WORDS = {
    "en": (
        "the of and to that have with be",
        "river garden market winter teacher bridge harvest village morning letter",
    ),
    "de": ("der die und nicht mit ist das auch", "Fluss Garten Markt Winter Lehrerin Brücke Ernte Dorf Morgen Brief"),
}
_ENDS = {
    "en": ["ing", "s", "side", "land", "house", "keeper", "work", "way", "ward", "like", "light", "wood"],
    "de": ["ung", "schaft", "haus", "straße", "zeit", "geschichte", "verwaltung", "platz", "arbeit", "gebäude"],
}
CODE = "def first(items):\n    if items:\n        return items[0]\n\n    if items:\n        return items[0]\n    }"


def paragraphs(seed, language="en", count=6):
    """Enough like prose for the rule sets, and for telling its language."""
    rng, (small, stems) = random.Random(f"{seed}{language}"), (each.split() for each in _WORDS[language])

    def sentence():
        words = [f"{rng.choice(small)} {rng.choice(stems)}{rng.choice(_ENDS[language])}" for _ in range(7)]
        return f"{words[0].title()} {' '.join(words[1:])}."

    return [" ".join(sentence() for _ in range(3)) for _ in range(count)]


def page(texts, title="A page", more="", head=""):
    body = "".join(f"<p>{html.escape(text)}</p>" for text in texts)
    menu = "".join(f'<li><a href="/{name}">{name}</a></li>' for name in ("Home", "About", "Shop"))
    return (
        f"<!doctype html><html><head>{head}<title>{html.escape(title)}</title></head><body><nav><ul>{menu}</ul></nav>"
        f"<main><article>{body}{more}</article></main><footer>All rights reserved</footer></body></html>"
    )


def record(kind, block, url="", number=0, headers=()):
    lines = [
        "WARC/1.0",
        f"WARC-Type: {kind}",
        f"WARC-Record-ID: <urn:uuid:{number}>",
        "WARC-Date: 2024-05-01T00:00:00Z",
    ]
    lines += [f"WARC-Target-URI: {url}"] * bool(url) + [*headers, f"Content-Length: {len(block)}"]
    return gzip.compress("\r\n".join([*lines, "", ""]).encode() + block + b"\r\n\r\n", mtime=0)


def response(body, number=0, url=None, status="200 OK", http=("Content-Type: text/html",), warc=()):
    block = "\r\n".join([f"HTTP/1.1 {status}", *http, "", ""]).encode()
    block += body.encode() if isinstance(body, str) else body
    return record("response", block, url or f"https://site.example/{number}", number, warc)


def crawl(pages):
    """With a request before each response, as crawlers write them."""
    pairs = (record("request", b"GET / HTTP/1.1\r\n\r\n") + response(each, n) for n, each in enumerate(pages))
    return record("warcinfo", b"software: a test") + b"".join(pairs)
