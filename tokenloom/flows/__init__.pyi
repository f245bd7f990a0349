from .definitions import build as build
from .definitions import build_built_in as build_built_in
from .definitions import build_from_form as build_from_form
from .definitions import build_from_yaml as build_from_yaml
from .definitions import evaluate as evaluate
from .definitions import gc as gc
from .definitions import verify as verify
from .launch import build_without_server as build_without_server
