from .errors import TokenloomError as TokenloomError
from .recipe.model import Recipe as Recipe
from .recipe.model import Source as Source
from .storage.dataset import Dataset as Dataset
from .storage.dataset import load as load
from .storage.raw import load_raw as load_raw
from .storage.split import Split as Split

__version__: str
