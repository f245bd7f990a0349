"""Whether a source's options suit the formats of its files. One that no file heeds is a mistake, not a no-op."""

from collections.abc import Collection, Iterable

from tokenloom.errors import RecipeError
from tokenloom.recipe.formats import ARCHIVES, FORMATS
from tokenloom.recipe.model import Source
from tokenloom.sources.formats import format_by_name
from tokenloom.sources.inputs import InputFile


def check_options(source: Source, files: Iterable[InputFile]) -> None:
    """Refuse an option that the files' names already show to be idle."""
    if (formats := _named_formats(source, files)) and (fault := idle_option(source, formats)):
        raise RecipeError(f'source "{source.name}": {fault}')


def idle_option(source: Source, formats: Collection[str]) -> str | None:
    """Words for an option that is set, and that none of these formats heeds."""
    for option in source.model_dump(exclude_defaults=True):
        heeding = [name for name, known in FORMATS.items() if option in known.options.split()]
        if heeding and not set(heeding) & set(formats):
            return (
                f"{option} does nothing to {' or '.join(sorted(formats))} files, only to {', '.join(heeding)}: "
                "remove it, or set format"
            )
    return None


def all_text(source: Source, files: Iterable[InputFile]) -> bool:
    """Text files find their own document starts as they are cut; other formats need their rows joined."""
    return _named_formats(source, files) == {"text"}


def _named_formats(source: Source, files: Iterable[InputFile]) -> set[str] | None:
    """None where only reading tells: in an archive, or for a name that shows no format."""
    formats = {source.format} if source.format != "auto" else {format_by_name(file.name) or "" for file in files}
    return None if formats & {"", *ARCHIVES} else formats
