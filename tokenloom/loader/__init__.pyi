from .batch import Batch as Batch
from .loader import Loader as Loader
