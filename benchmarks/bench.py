"""One corpus, and the commands that are timed on it."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.measure import Measurement, measure
from benchmarks.quiet import QUIET
from benchmarks.variants import files


def gpt2_file() -> str:
    return hf_hub_download("openai-community/gpt2", "tokenizer.json")


def total(build: Measurement, what: str) -> int:
    """The tokens or documents that a build made."""
    return sum(split[what] for split in json.loads(build.output)["splits"].values())


@dataclass(frozen=True)
class Bench:
    title: str
    corpus: Path
    work: Path
    workers: int

    @property
    def store(self) -> Path:
        return self.work / "store"

    @property
    def prefect_home(self) -> Path:
        return self.work / "prefect"

    def run(self, *arguments: object) -> Measurement:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
        environment |= QUIET | {"PREFECT_HOME": str(self.prefect_home), "TOKENLOOM_CACHE": str(self.store / "cache")}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode, but a checkout may not
        os.sync()  # or this command would pay for the last one's writes
        return measure([sys.executable, "-m", *arguments], environment)

    def reset(self) -> None:
        """Empty the store, and read the corpus into the page cache so that no command pays for that."""
        shutil.rmtree(self.store, ignore_errors=True)
        for path in files(self.corpus):
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass

    def build(self, *options: str) -> Measurement:
        """Build with one source for each sub-folder of the corpus."""
        globs = {path.parent.name: str(path.parent / f"*{path.suffix}") for path in files(self.corpus)}
        sources = [{"name": name, "path": glob} for name, glob in globs.items()]
        recipe = self.work / "recipe.json"
        recipe.write_text(json.dumps({"name": "benchmark", "tokenizer": "gpt2", "sources": sources}))
        return self.run(
            "tokenloom", "build", recipe, "--store", self.store, "--json", "--workers", self.workers, *options
        )

    def cold(self, *, server: bool = False) -> Measurement:
        self.reset()
        return self.build() if server else self.build("--no-server")

    def bare(self) -> Measurement:
        self.reset()
        return self.run("benchmarks.bare_loop", self.corpus, gpt2_file(), self.store, "--workers", self.workers)
