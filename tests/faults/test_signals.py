"""Ctrl-C and SIGTERM. The builds here can never end by themselves; benchmarks/soak.py times the stops."""

from signal import SIGINT, SIGTERM

import pytest

from tests.faults import scenarios


@pytest.mark.parametrize(("number", "workers"), [(SIGINT, 2), (SIGTERM, 1)])
def test_a_signal_stops_a_build_and_says_how_to_go_on(trials, place, number, workers):
    scenarios.stop(trials(place, seed=int(number)), number, workers)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "workers", "server"),
    [(SIGINT, 1, "starting"), (SIGTERM, 2, "starting"), (SIGINT, 1, "up"), (SIGTERM, 2, "up")],
)
def test_a_signal_ends_the_embedded_server_too(trials, tmp_path, number, workers, server):
    scenarios.stop(trials(tmp_path, seed=int(number)), number, workers, server)


@pytest.mark.slow
def test_a_store_that_hangs_does_not_hold_up_the_stop(trials, s3):
    trial = trials(s3.url, seed=0)
    trial.set_trap()
    command = trial.start(workers=1)
    command.caught_in(trial.trap)
    s3.proxy.stall()
    trial.trap.release()
    assert s3.proxy.stalled.wait(60)
    command.stop(SIGINT)
    assert command.wait() == 130 and scenarios.STOPPED in command.err
    s3.proxy.restore()
    trial.check(trial.build())


def test_a_stop_that_is_swallowed_still_ends_the_command(project):
    script = """
import signal, time
from tokenloom.cli import stopping
stopping.GRACE_SECONDS = 0.1
with stopping.stoppable():
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        time.sleep(60)
"""
    assert project.python("-c", script) == (143, "", scenarios.STOPPED + "\n")
