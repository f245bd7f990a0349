from .run import export as export

FORMATS: tuple[str, ...]
