"""An export's tokenizer, and a name under which transformers' `AutoTokenizer` finds it. nanotron needs one."""

import os

from tokenloom.exports.destination import Destination
from tokenloom.storage.contents import Contents
from tokenloom.storage.tokenizer_files import tokenizer_files

_FOLDER = "tokenizer"


def _known_name(data: Contents) -> str | None:
    """The tokenizer's name on the hub, or its folder. None if it has neither, or if the name pins a revision."""
    name: str = data.tokenizer["name"]
    if data.tokenizer["revision"]:
        return None if "@" in name else name
    if name in ("gpt2", "r50k_base"):
        return "gpt2"
    is_folder = os.path.isabs(name) and os.path.isfile(os.path.join(name, "tokenizer_config.json"))
    return name if is_folder and _fits_a_line(name) else None


def write_tokenizer(data: Contents, out: Destination) -> str:
    """Write the version's tokenizer into the export, and give its folder."""
    for name, content in tokenizer_files(data).items():
        with out.open(f"{_FOLDER}/{name}") as file:
            file.write(content)
    return f"{out.place}/{_FOLDER}"


def loadable_name(data: Contents, out: Destination) -> str:
    """The known name, or else that of the export's own folder."""
    path = os.path.join(out.place, _FOLDER)
    return _known_name(data) or (path if os.path.isabs(path) and _fits_a_line(path) else _FOLDER)


def _fits_a_line(name: str) -> bool:
    return "|" not in name and name.isprintable()
