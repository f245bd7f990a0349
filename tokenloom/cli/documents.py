"""How the commands write a document's place, kept fields and text."""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenloom.lineage.answers import DroppedRow, ItemPlace, Place
    from tokenloom.storage.parents import Earlier


def place_line(place: "ItemPlace | Earlier") -> str:
    return f"{place['file']} row {place['row']}" + (f" (line {place['line']})" if place["line"] else "")


def fields_line(place: "Place | DroppedRow") -> str:
    return ", ".join(f"{name}: {value}" for name, value in place.get("fields", {}).items())


def readable(text: str) -> str:
    """A text as it is, or a conversation's messages one below the other in place of their JSON."""
    from tokenloom.sources.conversations import is_conversation

    if not (text.startswith('[{"role":') and is_conversation(text)):
        return text
    return "\n\n".join(
        f"{each.get('role')}: {each.get('content') or each.get('tool_calls')}" for each in json.loads(text)
    )
