"""Fine fractions, a test split, sides by a field and a cap, against the rules in plain Python."""

import json
import random
from dataclasses import replace

import pytest

from tests.corpus import prose
from tests.project import work
from tests.reference import is_held_out, text_hash, texts
from tokenloom import lineage, stream
from tokenloom.errors import RecipeError
from tokenloom.loader import Loader
from tokenloom.recipe.files import read_recipe
from tokenloom.steps.holdout import STEP as HOLDOUT
from tokenloom.storage.reasons import Reason
from tokenloom.storage.rows import read_rows

SIDES = ("train", "validation", "test")


def side(key, fraction, test_fraction=0):
    place = text_hash(key) % 1000 * 10**6 + text_hash(key) // 1000 % 10**6
    return (
        "validation" if place >= 10**9 - round(fraction * 1e9) else "test" if place < test_fraction * 1e9 else "train"
    )


def sides(data, source=None):
    return {name: texts(getattr(data, name).source(source) if source else getattr(data, name)) for name in SIDES}


def test_a_fine_fraction_holds_out_its_share_of_what_a_coarser_one_does(project):
    rows = [f"row {number}" for number in range(60_000)]
    path = project.jsonl("a.jsonl", rows)
    fine, coarse = (texts(project.dataset(path, holdout=share).validation) for share in (0.0004, 0.001))
    assert coarse == [text for text in rows if is_held_out(text, 0.001)]
    assert fine == [text for text in coarse if side(text, 0.0004) == "validation"] and 12 <= len(fine) <= 40
    assert list(stream.partition(rows, "validation", fraction=0.0004)) == fine


@pytest.mark.parametrize(
    "holdout", [1e-10, {"fraction": 0.5, "test_fraction": 0.5}, {"fraction": 0, "by": "site"}, {"max_tokens": 0}]
)
def test_a_holdout_that_cannot_be_meant_is_refused(project, holdout):
    with pytest.raises(RecipeError, match="holdout"):
        read_recipe(project.fields("a.jsonl", holdout=holdout))


def test_a_test_split_moves_no_validation_document_and_is_a_feature_only_when_asked_for(project, small_pieces):
    rows = {"web": prose(300), "web1": prose(80, "b")}
    paths = [project.jsonl(f"{name}.jsonl", each) for name, each in rows.items()]
    before = project.dataset(*paths, holdout={"fraction": 0.1, "test_fraction": 0}, shard_tokens=1000)
    assert before.fingerprint == project.dataset(*paths, holdout=0.1, shard_tokens=1000).fingerprint
    assert (before.test.num_tokens, before.test.tokens().tolist(), before.test.documents().num_rows) == (0, [], 0)
    report = project.build(*paths, holdout={"fraction": 0.1, "test_fraction": 0.2}, shard_tokens=1000)
    data = project.load()
    assert not work(report, "tokenize") and data.validation.fingerprint == before.validation.fingerprint
    for name, own in rows.items():
        assert sides(data, name) == {s: [text for text in own if side(text, 0.1, 0.2) == s] for s in SIDES}
    assert texts(data.test.source("web")) == list(stream.partition(rows["web"], "test", test_fraction=0.2))
    features = [json.loads(path.read_text()).get("features") for path in project.stored("artifacts/fingerprint/*")]
    assert [each for each in features if each] == [["test"]]
    assert (
        report["splits"]["test"]["tokens"]
        == data.test.num_tokens
        == sum(s["test"]["tokens"] for s in report["sources"])
    )

    first = texts(data.test)[0]
    assert lineage.verify("corpus")["ok"] and lineage.explain("corpus", 0, split="test")["text"] == first
    assert {each["split"] for each in lineage.find(text=first)["matches"]} == {"train", "test"}
    assert [leak["documents"] for leak in lineage.diff("corpus@v1", "corpus")["leaks"]] == [data.test.num_documents]
    assert lineage.card("corpus")["funnel"]["documents"] == 380 and "test split" in project.cli("show", "corpus").out
    assert next(iter(Loader(data.test, 8, 1).for_evaluation())).input_ids[0].tolist() == data.test.tokens(0, 8).tolist()
    assert project.cli("export", "corpus", project.folder / "out", "--format", "nanogpt").code == 0
    assert (project.folder / "out/test.bin").read_bytes() == data.test.tokens().tobytes()


@pytest.mark.parametrize("seed", range(8))
def test_sides_by_a_field_with_copies_budgets_and_a_cap(project, small_pieces, http, seed):
    generator, pool = random.Random(seed), prose(250)
    cap, dedupe, budget = generator.choice([None, 900]), seed == 7, generator.choice([None, 4000])
    rows = {
        name: [{"text": generator.choice(pool), "site": generator.choice([None, *map(str, range(30))])} for _ in pool]
        for name in ("web", "web1")
    }
    project.jsonl("a.jsonl", rows["web"])
    sources = {"path": http.url("a.jsonl") if seed % 2 else "a.jsonl"}, project.parquet("b.parquet", rows["web1"])
    holdout = {"fraction": 0.3, "test_fraction": 0.2, "by": "site", "max_tokens": cap}
    report = project.build(
        sources[0] | {"tokens": budget, "on_short": "keep"}, sources[1], holdout=holdout, dedupe=dedupe
    )
    data, settled = project.load(), {}
    for (name, own), summary in zip(rows.items(), report["sources"], strict=True):
        expected, dropped = {s: [] for s in SIDES}, {}
        left, room = (name == "web" and budget) or 10**9, cap or 10**9
        for row in own:
            if left <= 0:
                break
            text, at, size = row["text"], side(row["site"] or row["text"], 0.3, 0.2), len(row["text"].encode()) + 1
            reason = "duplicate" if dedupe and text in settled else "other_side" * (settled.setdefault(text, at) != at)
            if not reason and at == "validation" and (room := room - size) < 0:
                reason = "over_cap"
            if reason:
                dropped[reason] = dropped.get(reason, 0) + 1
            else:
                expected[at].append(text_hash(text))
                left -= size * (at == "train")
        assert {s: getattr(data, s).source(name).documents()["hash"].to_pylist() for s in SIDES} == expected
        assert {reason: count for reason, count in summary["dropped"].items() if count} == dropped
    assert lineage.verify("corpus")["ok"]
    for each in lineage.dropped("corpus", reason="other_side", limit=5)["documents"]:
        assert rows[each["matches"]["source"]][each["matches"]["row"]]["text"] == each["text"]


def test_one_value_is_one_group_in_every_format_and_under_a_join(project):
    def rows(label, as_site):
        return [{"text": f"{label} {number}", "site": as_site(number // 2), "id": number} for number in range(60)]

    table = "Text,Site\n" + "".join(f"{row['text']}, {row['site']}\n" for row in rows("c", float))
    joined = {"path": project.jsonl("d.jsonl", rows("d", str)), "join_rows": 3, "keep_fields": "id"}
    paths = project.jsonl("a.jsonl", rows("a", int)), project.parquet("b.parquet", rows("b", float))
    data = project.dataset(*paths, project.write("c.csv", table), joined, holdout={"fraction": 0.5, "by": "site"})
    held = [site for site in range(30) if side(str(site), 0.5) == "validation"]
    for name in data.sources:
        assert sorted({int(text.split()[1]) // 2 for text in texts(data.validation.source(name))}) == held
    assert data.validation.source("web3").documents()["id"].to_pylist() == [2 * site for site in held]
    assert "site" not in lineage.explain("corpus", 0, split="validation/web3")["fields"]


def test_a_field_that_no_source_has_is_an_error_and_that_one_lacks_a_warning(project):
    web = project.jsonl("a.jsonl", [{"text": text, "site": "x"} for text in prose(9)])
    message = project.refusal(RecipeError, web, holdout={"by": "sight"})
    assert 'holdout.by names "sight"' in message and "site" in message
    report = project.build(web, project.jsonl("b.jsonl", prose(50, "b")), holdout={"by": "site", "fraction": 0.2})
    assert any('"web1" has no field "site"' in warning for warning in report["warnings"])
    assert texts(project.load().validation.source("web1")) == [t for t in prose(50, "b") if is_held_out(t, 0.2)]
    assert 'part of source "web" has no field' in project.build("*.jsonl", holdout={"by": "site"})["warnings"][0]


@pytest.mark.parametrize("take", ["first", "random"])
def test_what_a_cap_leaves_out_is_never_trained_on_nor_are_its_copies(project, small_pieces, take):
    benchmark = {"name": "bench", "path": project.jsonl("bench.jsonl", prose(40)), "validation_only": True}
    web = {"name": "web", "path": project.jsonl("a.jsonl", prose(400)), "tokens": 9000, "take": take}
    whole = project.dataset(benchmark, web, holdout=0.3)
    fields = {"holdout": {"fraction": 0.3, "max_tokens": 500}}
    report, data = project.build(benchmark, web, **fields), project.load()
    assert data.train.fingerprint == whole.train.fingerprint
    for source in report["sources"]:
        kept, uncapped = (texts(each.validation.source(source["name"])) for each in (data, whole))
        assert kept == uncapped[: len(kept)] and source["dropped"]["over_cap"] == len(uncapped) - len(kept)
        assert 0 <= 500 - source["validation"]["tokens"] <= len(uncapped[len(kept)].encode())
    assert (
        lineage.dropped("corpus", source="web", reason="over_cap", limit=1)["documents"][0]["text"]
        == uncapped[len(kept)]
    )
    lineage.gc(keep_last=1, delete=True)
    assert not work(project.build(benchmark, web, **fields))
    assert project.cli("plan", project.recipe(benchmark, web, **fields), "--json").json()["up_to_date"]


def test_a_plan_sees_through_all_of_it(project):
    path = project.jsonl("a.jsonl", [{"text": text, "site": text[:4]} for text in prose(90)])
    recipe = project.recipe(path, holdout={"fraction": 0.1, "test_fraction": 0.1, "by": "site", "max_tokens": 100})
    assert project.cli("plan", recipe, "--json").json()["sources"][0]["pieces_to_make"] == 1


def pages(texts, site_of):
    return [{"text": text, "site": site_of(number)} for number, text in enumerate(texts)]


def sites(split):
    return set(split.documents()["site"].to_pylist())


@pytest.fixture
def without_sides(monkeypatch):
    """Builds with no search for other sides, to make a version that leaks."""

    def without_other_side(*arguments):
        verdicts = read_rows(*arguments)
        return verdicts[verdicts["reason"] != Reason.OTHER_SIDE]

    def build(project, *sources, **fields):
        with monkeypatch.context() as patch:
            patch.setattr("tokenloom.steps.holdout.read_rows", without_other_side)
            patch.setattr("tokenloom.steps.holdout.STEP", replace(HOLDOUT, version=0))
            return project.build(*sources, **fields)["ref"]

    return build


@pytest.mark.parametrize(("fraction", "dedupe"), [(0, False), (0.3, False), (0.3, True)])
def test_the_sites_of_a_validation_only_source_are_on_no_other_side(
    project, small_pieces, without_sides, fraction, dedupe
):
    web = {"path": project.jsonl("a.jsonl", pages(prose(300), lambda n: n % 30)), "keep_fields": "site"}
    chosen = {"path": project.parquet("b.parquet", pages(prose(10, "b"), str)), "validation_only": True}
    fields = {"holdout": {"by": "site", "fraction": fraction, "test_fraction": fraction}, "dedupe": dedupe}
    report, data = project.build(web, chosen, **fields), project.load()
    by_rule = {s: {site for site in range(30) if side(str(site), fraction, fraction) == s} for s in SIDES}
    assert sites(data.train) == by_rule["train"] - set(range(10))
    assert not fraction or sites(data.test) == by_rule["test"] - set(range(10))
    assert report["sources"][0]["dropped"]["other_side"] == 10 * len(set(range(10)) - by_rule["validation"])
    first = lineage.dropped("corpus", reason="other_side", limit=1)["documents"][0]
    assert (first["matches"]["source"], first["matches"]["row"]) == ("web1", first["fields"]["site"])
    assert lineage.verify("corpus")["ok"]
    problems = lineage.verify(without_sides(project, web, chosen, **fields))["problems"]
    assert f'{len(by_rule["train"] & set(range(10)))} values of "site" are in both train and validation' in problems


@pytest.mark.parametrize("earlier", ["kept", "removed", "elsewhere", "copied"])
@pytest.mark.parametrize("by", ["site", None])
def test_what_an_earlier_increment_held_out_keeps_its_side(project, tmp_path, without_sides, earlier, by):
    holdout = {"fraction": 0.2, "test_fraction": 0.1}
    path = project.jsonl("a.jsonl", pages(prose(200), lambda n: n % 40))
    held = sides(project.dataset(path, holdout=holdout | {"by": "site"}))
    ref, first = "corpus@*", project.store
    if earlier == "removed":
        lineage.remove("corpus")
        lineage.gc(delete=True)
    elif earlier == "elsewhere":
        ref, project.store = f"{first}/corpus@*", tmp_path / "other"
    elif earlier == "copied":
        project.build(project.jsonl("c.jsonl", prose(5, "c")), name="next", fresh_from="corpus@*")
        project.store = tmp_path / "other"
        lineage.copy("next", project.store, store=first)

    path = project.jsonl("a.jsonl", pages(prose(260), lambda n: f"moved {n % 37}"))
    fields = {"holdout": holdout | {"by": by}, "fresh_from": ref}
    leaking = without_sides(project, path, name="leaking", **fields)
    assert "held them out" in lineage.verify(leaking, store=project.store)["problems"][0]
    later = sides(project.dataset(path, **fields))
    assert later["train"] and set(later["train"]) <= set(prose(260)[200:])
    assert not set(later["test"]) & set(held["validation"]) and not set(later["validation"]) & set(held["test"])
    assert set(later["validation"]) & set(held["validation"])
    assert lineage.verify("corpus", store=project.store)["ok"]
