from .batch import Batch as Batch
from .leaks import check_model as check_model
from .loader import Loader as Loader
from .mixture import Mixture as Mixture
from .sequences import Sequences as Sequences
