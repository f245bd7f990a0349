from .errors import TokenloomError as TokenloomError
from .recipe.model import Recipe as Recipe
from .recipe.model import Source as Source
from .storage.dataset import Dataset as Dataset
from .storage.dataset import Split as Split
from .storage.dataset import load as load
from .storage.dataset import load_raw as load_raw

__version__: str
