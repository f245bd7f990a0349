"""What a worker sends back: the result of a call, or its error in a form that survives pickling."""

import pickle
import traceback
from collections.abc import Callable


def answer(call: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        return call(), None
    except Exception as error:
        error.add_note(f"In the worker:\n{traceback.format_exc()}")
        try:
            return None, pickle.loads(pickle.dumps(error))
        except Exception:
            return None, RuntimeError(traceback.format_exc())
