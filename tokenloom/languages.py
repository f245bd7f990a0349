"""The languages that can be told apart, by their codes: ISO 639-1 where there is one, and else ISO 639-3."""

from collections.abc import Sequence
from contextlib import suppress

from tokenloom.errors import suggestion

# Those of py3langid's model, which takes most of a second to load. A test holds the two together.
CODES = """
    ace af am an ar ary arz as az ba bcl be bg bn br bs ca crh cs cy da de dz el en eo es et eu ext fa fi fo fr fuv
    fy ga gcf gcr gd gl gn gom grc gu guw ha hbo he hi hr ht hu hy id ig is it ja jv ka kab ki kk km kn ko ku ky la
    lb lg lij ln lo lt ltg lv mg mk ml mn mr ms mt my ne nl nn no nso oc om or pa pcm pl ps pt qu ro ru rw sa sdh se
    si sk sl sn so sq sr st sv sw ta te tg th tk tl tr tt ug uk ur uz uzs vec vi vo wa wuu xh yo yue zh zu zxx
""".split()  # noqa: SIM905
OTHER_CODES = {"kik": "ki", "gug": "gn", "nb": "no", "fil": "tl"}  # for some of them
UNSPACED = ("zh", "wuu", "yue", "ja", "th", "lo", "km", "my", "dz")  # written with no spaces between words

_VARIETIES = {"zh": ("wuu", "yue"), "ar": ("arz", "ary"), "no": ("nn",)}  # which the wider code stands for too


def known_code(given: str) -> str:
    """The code that signals use for a two- or three-letter one. A ValueError says if there is none."""
    if code := _standard(given.strip().lower()):
        return code
    starts = (_standard(given[:size].lower()) for size in (3, 2))  # of a name, such as German
    close = next(filter(None, starts), None)
    hint = f' (did you mean "{close}"?)' if close else suggestion(given.lower(), CODES)
    raise ValueError(f'"{given}" is not the code of a known language{hint}; the codes are {", ".join(CODES)}')


def with_varieties(codes: Sequence[str]) -> list[str]:
    return sorted({each for code in codes for each in (code, *_VARIETIES.get(code, ()))})


def _standard(code: str) -> str | None:
    if code not in CODES and len(code) <= 3:
        import langcodes

        with suppress(ValueError):
            code = langcodes.standardize_tag(code, macro=True)
    code = OTHER_CODES.get(code, code)
    return code if code in CODES else None
