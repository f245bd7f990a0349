from .dataset import Dataset as Dataset
from .dataset import Split as Split
from .dataset import load as load
from .dataset import load_raw as load_raw
from .errors import TokenloomError as TokenloomError
from .recipe.model import Recipe as Recipe
from .recipe.model import Source as Source

__version__: str
