"""SIGKILL, of a build and of its workers."""

import os
import signal
import sys

import psutil
import pytest

from tests.faults import scenarios
from tests.waiting import is_running, until
from tokenloom.errors import TokenloomError
from tokenloom.tasks.workers import ProcessPool
from tokenloom.waiting import spawn


def test_a_killed_build_loses_only_unfinished_pieces(trials, place):
    assert scenarios.kills(trials(place, seed=0), count=3) > 0


@pytest.mark.slow
def test_fifty_kills_at_random_moments(trials, place):
    hits = 0
    for seed in range(1, 30):
        hits += scenarios.kills(trials(place, seed), count=10)
        if hits >= 50:
            break
    assert hits >= 50


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process when its pipe closes")
def test_a_worker_that_is_stuck_in_native_code_ends_with_its_parent(trials, tmp_path):
    trial = trials(tmp_path, seed=0)
    trial.set_trap(spin=True)
    command = trial.start()
    worker = psutil.Process(command.caught_in(trial.trap))
    spent = worker.cpu_times().user
    until(lambda: worker.cpu_times().user > spent + 0.05)
    command.stop(signal.SIGKILL)
    assert not is_running(worker)


def test_killed_workers_are_replaced(trials, place):
    scenarios.killed_workers(trials(place, seed=1))


def test_a_worker_that_died_idle_costs_no_try():
    pool = ProcessPool(2)
    try:
        os.kill(first := pool.run(os.getpid), signal.SIGKILL)
        os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
        assert pool.run(os.getpid) != first
    finally:
        pool.close()


def test_a_piece_that_kills_every_worker_is_named(trials, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenloom.waiting.WAITS", [0] * 6)
    trial = trials(tmp_path, seed=2)
    trial.set_trap()
    result = spawn(lambda: trial.build(workers=2))
    for times in (1, 2, 3):
        os.kill(trial.trap.caught(times), signal.SIGKILL)
    with trial.failing(TokenloomError, "use fewer workers. Finished pieces are kept"):
        result.result()
    assert str(result.exception()).startswith("documents web 1/1 piece ")
    trial.trap.release()
    trial.resume()
