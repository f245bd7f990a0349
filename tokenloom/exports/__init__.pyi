from .run import export as export

FORMATS: tuple[str, ...]
ID_FORMATS: tuple[str, ...]
