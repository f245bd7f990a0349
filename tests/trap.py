"""Holds a build in the middle of a piece, so that a test can act at a known moment."""

from tests.waiting import until

_MODULE = """
import os, pathlib, re, time
here = pathlib.Path(__file__).parent

def text(row):
    if row["text"] == {text!r} and (here / "trap").exists():
        with open(here / "reached", "a") as reached:
            print(os.getpid(), file=reached)
        if {spin}:
            re.match("(a*)*b", "a" * 60)  # never lets another thread run
        while (here / "trap").exists():
            time.sleep(0.01)
    return row["text"]
"""


class Trap:
    """A transform that changes no text, and stays at the row with this text until `release`."""

    transform = "trapping:text"

    def __init__(self, project, text, spin=False):
        self._folder = project.folder
        project.write("trapping.py", _MODULE.format(text=text, spin=spin))
        project.write("reached", "")
        project.write("trap", "")

    def caught(self, times=1, has_ended=lambda: False):
        """The id of the process that is the nth to reach the row."""

        def reached():
            assert not (end := has_ended()), f"the build ended before it reached the trap: {end}"
            return (self._folder / "reached").read_text().split()[times - 1 :]

        return int(until(reached, pause=0.005)[0])

    def release(self):
        (self._folder / "trap").unlink(missing_ok=True)
