"""`plan`, checked against what the build then does."""

import pytest

from tests.corpus import prose
from tests.project import work


def plan(project, *sources, **fields):
    before = project.stored("**/*")
    planned = project.cli("plan", project.recipe(*sources, **fields), "--json").json()
    assert project.stored("**/*") == before
    return planned


@pytest.fixture
def data(project):
    for name in "abc":
        project.jsonl(f"data/{name}.jsonl", prose(20, name))
    return "data"


def test_a_first_plan_creates_no_store_and_estimates_the_build(project, data):
    planned = plan(project, data)
    assert not project.store.exists()
    report, source = project.build(data), planned["sources"][0]
    assert (planned["up_to_date"], planned["latest"], source["cached_pieces"]) == (False, None, 0)
    assert source["pieces_to_make"] == len(work(report, "tokenize"))
    assert 0.5 < source["tokens"] / report["splits"]["train"]["tokens"] < 2


@pytest.mark.parametrize("options", [{}, {"join_rows": 7}, {"tokens": 900}])
def test_after_a_build_there_is_nothing_to_do(project, data, options):
    sources = [{"path": data} | options, "data/a.jsonl", project.jsonl("d.jsonl", prose(5))]
    report = project.build(*sources, dedupe=True, holdout=0.1)
    planned = plan(project, *sources, dedupe=True, holdout=0.1)
    assert (planned["up_to_date"], planned["changed_keys"]) == (True, [])
    assert [(s["tokens"], s["pieces_to_make"]) for s in planned["sources"]] == [
        (s["tokens"], 0) for s in report["sources"]
    ]
    assert "corpus@v1 is up to date" in project.cli("plan", project.folder / "recipe.yaml").out


def test_it_names_the_files_that_changed(project, data):
    project.build(data)
    project.jsonl("data/b.jsonl", prose(21, "b"))
    project.jsonl("data/d.jsonl", prose(3, "d"))
    source = plan(project, data)["sources"][0]
    assert [reason.rpartition("/")[2] for reason in source["reasons"]] == ["b.jsonl changed", "d.jsonl is new"]
    assert "data/b.jsonl changed" in project.cli("plan", project.folder / "recipe.yaml").out
    assert (source["cached_pieces"], source["pieces_to_make"]) == (2, len(work(project.build(data), "tokenize")))


def test_a_new_seed_starts_at_the_mix(project, data):
    project.build(data, order="shuffle")
    planned = plan(project, data, order="shuffle", seed=1)
    assert (planned["up_to_date"], planned["first_step_to_run"], planned["changed_keys"]) == (False, "deal", ["seed"])
    assert work(project.build(data, order="shuffle", seed=1))[0]["step"] == "deal"


def test_a_larger_budget_reads_further(project, small_pieces):
    path = project.jsonl("a.jsonl", prose(600))
    project.build({"path": path, "tokens": 3000})
    planned = plan(project, {"path": path, "tokens": 20_000})
    source = planned["sources"][0]
    assert (planned["changed_keys"], source["tokens"]) == (["sources.web.tokens"], 20_000)
    assert source["reasons"] == [f"{path} is read further"]
    assert 0 < source["tokens_to_make"] <= 17_000


def test_a_new_tokenizer_is_named_as_the_reason(project, data):
    project.build(data)
    source = plan(project, data, tokenizer={"name": "bytes", "eos": "none"})["sources"][0]
    assert (source["pieces_to_make"], source["reasons"]) == (3, ["the tokenizer changed"])


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_remote_files_are_estimated_and_not_downloaded(project, http, small_pieces, name):
    project.jsonl(name, prose(2000))
    size = (project.folder / name).stat().st_size

    def planned(**options):
        http.requests.clear()
        found = plan(project, {"path": http.url(name)} | options)
        assert http.bytes_served() <= 1  # a server may be asked for one byte, to learn the size
        return found

    assert planned()["sources"][0]["download_bytes"] == size
    assert 0 < planned(tokens=5000)["sources"][0]["download_bytes"] < size / 5
    project.build({"path": http.url(name), "tokens": 5000})
    assert planned(tokens=5000)["up_to_date"]
    further = planned()
    assert further["first_step_to_run"] == "documents"
    assert further["sources"][0]["cached_pieces"] > 0
    project.build(http.url(name))
    assert further["sources"][0]["download_bytes"] == pytest.approx(http.bytes_served(), rel=0.2)


def test_it_foresees_a_fallback_and_a_top_up(project, data):
    reserves = [{"name": "spare", "path": "data/a.jsonl"}, {"name": "extra", "path": "data/b.jsonl"}]
    source = {"path": "absent", "tokens": 300, "fallback": "spare"}
    fields = {"reserves": reserves, "top_up": {"source": "extra", "to": 500}}
    planned, report = plan(project, source, **fields), project.build(source, **fields)
    foreseen, built = ([(s["name"], s["used_as"], s["tokens"]) for s in r["sources"]] for r in (planned, report))
    assert foreseen == built == [("web", "source", 0), ("spare", "fallback", 300), ("extra", "top_up", 200)]


@pytest.mark.parametrize("options", [{}, {"where": "n % 4 = 0"}, {"sample": 0.3}, {"join_rows": 3}], ids=str)
def test_the_estimate_of_tokens_is_measured_on_a_sample(project, options, monkeypatch):
    monkeypatch.setattr("tokenloom.tasks.estimates._SAMPLE_BYTES", 30_000)
    rows = [{"text": text, "n": number, "padding": "x" * 50} for number, text in enumerate(prose(3000))]
    source = {"path": project.jsonl("a.jsonl.gz", rows), **options}
    planned = project.cli("plan", project.recipe(source, tokenizer="gpt2"), "--json").json()
    assert planned["sources"][0]["tokens"] == pytest.approx(
        project.dataset(source, tokenizer="gpt2").train.num_tokens, 0.06
    )
