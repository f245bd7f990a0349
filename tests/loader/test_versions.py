"""A loader, while builds publish versions and gc removes them."""

import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.corpus import prose
from tests.project import Project
from tokenloom.dataset import span_of
from tokenloom.errors import DamagedError, RefError
from tokenloom.loader import Loader
from tokenloom.storage.store import Store

RANK = """
import json, sys, warnings
from datetime import timedelta
import torch.distributed as distributed
from torch.utils.data import DataLoader
import tokenloom
from tokenloom.errors import UsageError
from tokenloom.loader import Loader

rank, outcomes = int(sys.argv[1]), {}
warnings.filterwarnings("error", "rank . loaded|cannot check")

def loader(ref, **options):
    return Loader(tokenloom.load(ref).train, 8, 2, **options)

def attempt(case, *actions):
    "Each rank does its own action in turn, so one that waited for the other would hang."
    for turn, action in enumerate(actions):
        if turn == rank:
            try:
                outcomes[case] = action() and "fine"
            except (UsageError, UserWarning) as error:
                outcomes[case] = f"{type(error).__name__}: {error}"
        distributed.barrier()

early = loader(f"early@v{rank + 1}", rank=rank, world_size=2)
distributed.init_process_group("gloo", sys.argv[2], timedelta(seconds=120), 2, rank)
attempt("early", *[lambda: next(iter(early))] * 2)
attempt("race", lambda: loader("race@v1"), lambda: loader("race"))
attempt("race again", lambda: "idle", lambda: loader("race"))
attempt("race mended", lambda: "idle", lambda: loader("race@v1"))
attempt("same", *[lambda: next(iter(DataLoader(loader("same@v1"), batch_size=None, num_workers=1)))] * 2)
attempt("moved on", *[lambda: loader("same")] * 2)
attempt("later race", lambda: loader("same@v1"), lambda: loader("same"))
attempt("one rank", lambda: loader("alone"), lambda: "idle")
attempt("own data", lambda: loader("own@v1", world_size=1), lambda: loader("own@v2", world_size=1))
distributed.destroy_process_group()
print(json.dumps(outcomes))
"""


@pytest.mark.slow
def test_ranks_that_load_different_versions_are_stopped_and_none_waits_for_another(project, tmp_path):
    for name in ("early", "race", "same", "alone", "own"):
        for text in ("old", "new"):
            project.build(project.jsonl("a.jsonl", prose(5, text)), name=name)
    script, loopback = project.write("rank.py", RANK), "lo0" if sys.platform == "darwin" else "lo"

    def run(rank):
        return project.python(script, rank, f"file://{tmp_path}/group", GLOO_SOCKET_IFNAME=loopback).json()

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(run, range(2))
    assert set(first.values()) == {"fine"}
    faults = {case: re.sub(r" \(\w+\)", "", outcome) for case, outcome in second.items() if outcome != "fine"}
    told = (
        "{0}: rank 1 loaded {1}@v2, and rank 0 loaded {1}@v1: "
        "give every rank the same {1}@vN, or broadcast one rank's data.ref"
    )
    assert faults == {
        "early": told.format("UsageError", "early"),
        "race": told.format("UsageError", "race"),
        "race again": told.format("UsageError", "race"),
        "later race": told.format("UserWarning", "same"),
    }


@pytest.mark.parametrize("place", ["local", pytest.param("s3", marks=pytest.mark.slow)])
def test_a_version_that_gc_removed_is_not_called_damaged(request, tmp_path, place):
    project = Project(tmp_path, request.getfixturevalue("s3").url if place == "s3" else None)
    versions = (project.dataset(project.jsonl("a.jsonl", prose(20, text)), holdout=0.5) for text in ("old", "new"))
    old, new = (data.validation for data in versions)
    assert project.cli("gc", "--keep-last", 1, "--delete").code == 0
    sent = pickle.loads(pickle.dumps(Loader(old, 8, 2)))
    assert len(old.documents()) == old.num_documents  # an index outlives its version
    for read in (old.tokens, lambda: next(iter(Loader(old, 8, 2))), lambda: next(iter(sent))):
        with pytest.raises(RefError, match=r"corpus@v1 was removed from .* while it was in use"):
            read()
    Store(project.store).files.delete(span_of(new).shards.all[0].ids.path)
    with pytest.raises(DamagedError, match="is missing"):
        new.tokens()
