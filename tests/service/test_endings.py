"""What a run's last state says of real builds, and what a signal does to one that is publishing."""

import signal

import pytest

from tests.corpus import prose
from tests.waiting import until
from tokenloom.service.endings import ending
from tokenloom.service.late_stops import holding_late_stops, passing_on_late_stops
from tokenloom.waiting import spawn

RESERVE = {"reserves": [{"name": "spare", "path": "b.jsonl", "on_short": "keep"}]}
TOP_UP = {"top_up": {"source": "spare", "to": "1M"}}


@pytest.mark.parametrize(
    ("source", "fields", "words"),
    [
        ({"path": "b.jsonl", "tokens": "1M", "on_short": "keep"}, {}, "short of its budget of 1,000,000"),
        ({"path": "b.jsonl", "tokens": 900, "on_short": "repeat", "max_repeats": 99}, {}, "its documents are repeated"),
        ({"path": "absent.jsonl", "on_error": "skip"}, {}, "absent.jsonl"),
        ({"path": "b.jsonl", "where": "text = 'other'", "on_short": "keep"}, {}, "gives no training tokens"),
        ({"path": "absent.jsonl", "tokens": 10, "fallback": "spare"}, RESERVE, '"spare" as the fallback'),
        ({"path": "absent.jsonl", "on_error": "skip"}, RESERVE | TOP_UP, '"spare" as the top-up'),
    ],
)
def test_a_shortfall_is_named_whether_or_not_the_version_is_new(project, source, fields, words):
    project.jsonl("b.jsonl", ["a short text of its own"])
    sources = project.jsonl("a.jsonl", prose(5)), {"name": "weak", **source}
    for start in ("published corpus@v1", "nothing new: the latest version is corpus@v1"):
        message = ending(project.build(*sources, **fields))
        assert message.startswith(f"{start}, with a shortfall: ") and '"weak"' in message and words in message


def test_another_warning_is_no_shortfall(project):
    result = project.build(project.jsonl("a.jsonl", ["one"]), holdout=0.001)
    assert result["warnings"] and ending(result) == "published corpus@v1"


@pytest.mark.parametrize(("publishing", "signals", "finished"), [(False, 1, False), (True, 1, True), (True, 2, False)])
def test_a_signal_waits_only_if_it_is_the_first_and_the_build_is_publishing(publishing, signals, finished):
    events = []

    def interrupt(*_):
        events.append("signal")
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt), passing_on_late_stops(), holding_late_stops() as holder:
            graph = spawn(holder.hold if publishing else lambda: None)
            until(lambda: holder.watch() or graph.done())
            assert (signal.getsignal(signal.SIGTERM) is interrupt) != publishing  # Prefect needs its own to stay
            for _ in range(signals):
                signal.raise_signal(signal.SIGTERM)
            events.append("finished")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert events == ["finished"] * finished + ["signal"]
