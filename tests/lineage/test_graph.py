"""`lineage`, upstream and downstream, against what each test built."""

import json
import os
import platform
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.corpus import prose
from tests.curation.plain import article
from tests.project import Project
from tests.servers.hub import serving
from tokenloom import lineage
from tokenloom.lineage.card_forms import card_page, lineage_markdown
from tokenloom.lineage.notations import mermaid, run_events
from tokenloom.lineage.outline import outline, upstream_of
from tokenloom.storage.store import Store


def of_kind(graph, kind):
    return [node for node in graph["nodes"] if node["kind"] == kind]


def dependents(project, subject):
    found = project.cli("lineage", subject, "--downstream", "--json").json()
    return {version["ref"]: version["through"] for version in found["versions"]}


@pytest.fixture
def chain(project):
    """Three datasets of one file each, and each fresh from the one before."""
    paths = {name: project.jsonl(f"{name}/part.jsonl", prose(10, name)) for name in ("one", "two", "three")}
    for name, earlier in zip(paths, ([], ["one"], ["two"]), strict=True):
        project.build(paths[name], name=name, fresh_from=earlier)
    return paths


def test_upstream_reaches_every_artifact_and_each_file_that_was_read(project):
    texts = prose(20)
    web = [project.jsonl("web/a.jsonl", ["", *texts[:10]]), project.jsonl("web/b.jsonl", texts[10:])]
    code = project.parquet("code.parquet", prose(5, "code"))
    project.build("web", {"name": "code", "path": code}, order="shuffle", seed=7)
    graph = project.cli("lineage", "corpus", "--json").json()
    nodes, reached, level = {node["id"]: node for node in graph["nodes"]}, set(), {"corpus@v1"}
    while level:
        reached, level = reached | level, {name for each in level for name in nodes[each]["inputs"]}
    stored = {f"{path.parent.name}/{path.stem}" for path in project.stored("artifacts/*/*.json")}
    assert reached == set(nodes) == {"corpus@v1", *stored, *web, code}
    assert [(n["source"], n["params"]["size"]) for n in of_kind(graph, "file")] == [
        (source, os.path.getsize(path)) for source, path in zip(["web", "web", "code"], [*web, code], strict=True)
    ]
    pieces = [node for node in of_kind(graph, "tokenize") if node["source"] == "web"]
    assert sum(node["counts"]["tokens"] for node in pieces) == sum(len(text.encode()) + 1 for text in texts)
    tree = project.cli("lineage", "corpus").out
    for fact in (*web, code, "seed=7", "name=bytes", "1 dropped blank", np.__version__, platform.python_version()):
        assert fact in tree


def drawn_edges(graph):
    """The chart's arrows, between its boxes' labels without the counts of tokens."""
    chart = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), mermaid(graph))
    labels = {name: re.sub(r"<br/>[\d.k]+ .*", "", text) for name, text in re.findall(r'(n\d+)\W+?"(.*)"', chart)}
    return {(labels[earlier], labels[later]) for earlier, later in re.findall(r"(n\d+) --> (n\d+)", chart)}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("options", [{}, {"template": "{text}!"}], ids=["one piece", "two pieces"])
def test_a_file_that_two_sources_read_is_drawn_under_each(project, order, options):
    alpha, gamma = (project.jsonl(f"{name}.jsonl", prose(5, name)) for name in ("alpha", "gamma"))
    project.build(*[{"name": "A", "path": alpha}, {"name": "B", "path": [gamma, alpha]} | options][::order])
    graph = lineage.upstream("corpus")
    assert {edge for edge in drawn_edges(graph) if edge[0].startswith(("A:", "B:"))} == {
        (f"A: 1 file<br/>{alpha}", "A: tokenize"), ("A: tokenize", "A: holdout"), ("A: holdout", "A: select"),
        (f"B: 2 files<br/>{alpha}<br/>{gamma}", "B: tokenize ×2"), ("B: tokenize ×2", "B: holdout ×2"),
        ("B: holdout ×2", "B: select"), ("A: select", "deal"), ("B: select", "deal"),
    }  # fmt: skip
    assert {node["id"]: node["sources"] for node in of_kind(graph, "file")} == {
        alpha: ["A", "B"][::order],
        gamma: ["B"],
    }
    tree = project.cli("lineage", "corpus").out
    assert (tree.count(alpha), tree.count(gamma)) == (2, 1)


@pytest.mark.parametrize("options", [{}, {"template": "{text}!"}], ids=["one piece", "two pieces"])
def test_equal_files_of_two_sources_are_kept_apart(project, options):
    first, second = (project.jsonl(f"{name}.jsonl", prose(5)) for name in ("first", "second"))
    project.build({"name": "A", "path": first}, {"name": "B", "path": second} | options)
    graph = lineage.upstream("corpus")
    assert {edge for edge in drawn_edges(graph) if " file" in edge[0]} == {
        (f"A: 1 file<br/>{first}", "A: tokenize"),
        (f"B: 1 file<br/>{second}", "B: tokenize"),
    }
    read = [[name for name in node["inputs"] if name in (first, second)] for node in of_kind(graph, "tokenize")]
    assert read == ([[first], [second]] if options else [[first, second]])


def test_a_shared_file_lists_every_piece_that_either_source_read(project, small_pieces):
    path = project.jsonl("a.jsonl", prose(200))
    project.build(path, name="whole")
    project.build(path, {"path": path, "tokens": 10})
    whole, shared = (of_kind(lineage.upstream(ref), "file")[0]["params"]["digests"] for ref in ("whole", "corpus"))
    assert shared == whole and len(whole) > 2


def test_the_tree_gives_the_order_and_seed_though_the_splits_are_mixed_apart(project):
    project.build(project.jsonl("a.jsonl", prose(40)), order="shuffle", seed=7, holdout=0.3)
    tree = project.cli("lineage", "corpus").out
    assert "split=train|validation order=shuffle|concat seed=7|0" in tree


def test_copies_are_drawn_under_their_source_and_counted_in_its_holdout(project):
    first, second = project.jsonl("a.jsonl", prose(5)), project.jsonl("b.jsonl", prose(8))
    project.build({"name": "A", "path": first}, {"name": "B", "path": second}, dedupe=True)
    graph = lineage.upstream("corpus")
    assert {edge for edge in drawn_edges(graph) if edge[1].startswith("B:")} == {
        (f"B: 1 file<br/>{second}", "B: tokenize"), ("B: tokenize", "B: search"), ("B: search", "B: holdout"),
        ("B: holdout", "B: select"), ("tokenizer<br/>bytes", "B: tokenize"),
    }  # fmt: skip
    holdouts = {node["source"]: node["counts"] for node in of_kind(graph, "holdout")}
    assert (holdouts["B"]["dropped_duplicate"], holdouts["B"]["train_documents"]) == (5, 3)
    assert "dropped_duplicate" not in holdouts["A"]


def test_a_step_that_lineage_has_never_heard_of_shows_with_its_source_and_counts(project):
    project.build({"name": "web", "path": project.jsonl("a.jsonl", prose(5))})
    (path,) = project.stored("artifacts/holdout/*.json")
    store = Store.open(project.store)
    holdout, name = store.get(f"artifacts/holdout/{path.name}"), "measure/" + "ab" * 16
    result = {"words": 7, "failed": {"short": 2}, "last_row": 4, "sampled": True}
    store.put(f"artifacts/{name}.json", holdout | {"id": name, "params": {"ngram": 13}, "meta": result})
    store.put(f"artifacts/{holdout['id']}.json", holdout | {"inputs": [*holdout["inputs"], name]})
    graph = lineage.upstream("corpus")
    (node,) = of_kind(graph, "measure")
    assert (node["source"], node["params"], node["counts"]) == ("web", {"ngram": 13}, {"words": 7, "failed_short": 2})
    assert {("web: tokenize", "web: measure"), ("web: measure", "web: holdout")} < drawn_edges(graph)
    assert "7 words, 2 failed short" in project.cli("lineage", "corpus").out
    assert "web: measure" in card_page(lineage.card("corpus"), graph)
    assert dependents(project, name) == {"corpus@v1": name}


def test_the_first_releases_steps_are_drawn_as_they_ran(tmp_path):
    store = shutil.copytree(Path(__file__).parents[1] / "storage/format-1/store", tmp_path / "store")
    graph = lineage.upstream("old", store=store)
    edges = {(earlier.partition(" ×")[0], later.partition(" ×")[0]) for earlier, later in drawn_edges(graph)}
    assert {("web: tokenize", "web: holdout"), ("web: holdout", "mix"), ("mix", "pack")} < edges
    assert of_kind(graph, "mix")[0]["counts"]["train_tokens"] == 350


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_every_version_of_an_earlier_release_is_drawn_whole(project, folder):
    shutil.copytree(Path(__file__).parents[1] / "storage" / folder / "store", project.store)
    assert project.refs()
    for ref in project.refs():
        graph = lineage.upstream(ref)
        top, *others = outline(graph)
        assert upstream_of([top]) == set(others)
        assert ref in card_page(lineage.card(ref), graph) and ref in lineage_markdown(graph)


@pytest.mark.parametrize("options", [{}, {"dedupe": True, "near_dedupe": True}], ids=["plain", "cleaned"])
def test_a_random_take_is_drawn_down_to_its_files_and_counts_each_piece_once(project, options):
    texts = [article(number) for number in range(30)]
    paths = [project.jsonl("a.jsonl", texts[:15]), project.jsonl("b.jsonl", texts[15:])]
    project.build({"path": paths, "take": "random", "tokens": 3000, "quality": "gopher"}, **options)
    top, *others = outline(lineage.upstream("corpus"))
    assert upstream_of([top]) == set(others)
    read = sum(len(text.encode()) + 1 for text in texts)
    tokens = {box.step: box.counts["train_tokens"] for box in others if box.kind == "holdout"}
    assert tokens["holdout"] == read and 3000 <= tokens["holdout again"] < 3000 + max(map(len, texts))
    assert [box.counts["rows"] for box in others if box.kind == "tokenize"] == [30]
    assert all(path in project.cli("lineage", "corpus").out for path in paths)


def test_what_only_says_what_to_leave_out_is_never_shown_as_trained_on(project, tmp_path):
    other = Project(tmp_path / "other")
    far = other.jsonl("far.jsonl", prose(5, "far"))
    other.build(far, name="far")
    project.build(project.jsonl("near.jsonl", prose(5, "near")), name="near")
    quiz, web = project.jsonl("quiz.jsonl", [article("item", 24)]), project.jsonl("web.jsonl", prose(9))
    earlier = ["near@v1", f"{other.store}/far@v1"]
    project.build(web, fresh_from=earlier, decontaminate=[{"name": "quiz", "path": quiz}])
    graph = lineage.upstream("corpus")

    inputs = [box for box in outline(graph)[1:] if box.kind in ("file", "version")]
    assert {node["id"] for box in inputs if not box.left_out for node in box.nodes} == {web}
    tree = project.cli("lineage", "corpus").out
    assert "2 versions (not trained on)" in tree and "1 benchmark file (not trained on)" in tree
    trained, _, left_out = lineage_markdown(graph).partition("## Not trained on")
    assert web in trained and quiz not in trained and all(name in left_out for name in [quiz, *earlier])
    facets = {each["name"]: each.get("inputFacets") for each in run_events(graph, "/store")[1]["inputs"]}
    assert [name for name, facet in facets.items() if not facet] == [web]
    assert facets[quiz]["tokenloom_use"]["trainedOn"] is False

    assert lineage.downstream(quiz)["versions"] == [{"ref": "corpus@v1", "through": quiz, "used_as": "benchmark"}]
    assert f"benchmark {quiz}" in project.cli("lineage", quiz, "--downstream").out
    assert dependents(project, far) == {"corpus@v1": f"fresh_from {earlier[1]}"}
    lineage.remove("corpus@v1")
    lineage.gc(delete=True)
    assert dependents(project, far) == {}


def test_a_reused_artifact_names_the_run_that_made_it(project):
    path = project.jsonl("a.jsonl", prose(20))
    graphs = [lineage.upstream(project.build(path, order="shuffle", seed=seed)["ref"]) for seed in (1, 2)]
    first, second = (graph["nodes"][0]["run"] for graph in graphs)
    assert first["id"] != second["id"]
    assert [of_kind(graphs[1], kind)[0]["run"] for kind in ("tokenize", "mix")] == [first, second]
    assert all(run["id"][:12] in project.cli("lineage", "corpus").out for run in (first, second))


def test_downstream_of_a_file_a_folder_an_artifact_and_a_version(project, chain, monkeypatch):
    later = {"two@v1": "fresh_from one@v1", "three@v1": "fresh_from two@v1"}
    piece = of_kind(lineage.upstream("one"), "tokenize")[0]["id"]
    assert dependents(project, "one@v1") == later
    assert dependents(project, piece) == dependents(project, piece[9:19]) == {"one@v1": piece} | later
    monkeypatch.chdir(project.folder)
    for subject in (chain["one"], "one/part.jsonl", "./one/"):
        assert dependents(project, subject) == {"one@v1": chain["one"]} | later
    assert dependents(project, chain["three"]) == {"three@v1": chain["three"]}
    project.jsonl("unused.jsonl", prose(1))
    assert dependents(project, "unused.jsonl") == dependents(project, "./on") == dependents(project, "three@v1") == {}
    chart = project.cli("lineage", "one@v1", "--downstream", "--format", "mermaid").out
    numbers = {ref: name for name, ref in re.findall(r'(n\d+)\W+"(\w+@v1)"', chart)}
    assert f'{numbers["two@v1"]} -->|"fresh_from two@v1"| {numbers["three@v1"]}' in chart


def test_fresh_from_is_followed_through_removed_versions(project, chain):
    fingerprint = project.load("two").fingerprint
    for ref in ("one@v1", "two@v1"):
        lineage.remove(ref)
    assert lineage.gc(delete=True)["artifacts"]
    for subject in (chain["one"], "one@v1", "two@v1"):
        assert dependents(project, subject) == {"three@v1": "fresh_from two@v1"}
    earlier = of_kind(lineage.upstream("three"), "version")[1]
    assert (earlier["id"], earlier["params"]["fingerprint"]) == ("two@v1", fingerprint)
    assert earlier["params"]["removed"]


def test_each_version_names_its_hub_revision_and_is_found_by_it(project, tmp_path):
    commits, path = [], "hf://datasets/org/web"
    with serving(tmp_path / "hub") as hub:
        for label in ("old", "new"):
            data = Path(project.parquet("a.parquet", prose(9, label))).read_bytes()
            commits.append(hub.push("org/web", {"a.parquet": data}))
            project.build(path)
    for ref, commit in zip(["corpus@v1", "corpus@v2"], commits, strict=True):
        graph = lineage.upstream(ref)
        (file,), (download,) = of_kind(graph, "file"), of_kind(graph, "documents")
        assert (file["params"]["revision"], download["inputs"]) == (commit, [file["id"]])
        assert commit in project.cli("lineage", ref).out
        assert list(dependents(project, f"{path}@{commit[:8]}")) == [ref]
    assert list(dependents(project, path)) == list(dependents(project, "org/web")) == ["corpus@v1", "corpus@v2"]
    assert dependents(project, "org/we") == {}


def test_charts_and_trees_do_not_grow_with_files_or_pieces(project, small_pieces):
    paths = [project.jsonl(f"many/{number}.jsonl", prose(60, f"n{number}-")) for number in range(12)]
    project.build(project.jsonl("one.jsonl", prose(3)), name="small")
    project.build("many", shard_tokens=4000)
    small, large = lineage.upstream("small"), lineage.upstream("corpus")
    assert len(large["nodes"]) > 4 * len(small["nodes"])
    assert mermaid(large).count("\n") == mermaid(small).count("\n")
    assert "12 files" in project.cli("lineage", "corpus", "--format", "mermaid").out
    assert "and 7 more" in project.cli("lineage", "corpus").out
    everything = project.cli("lineage", "corpus", "--all").out
    assert all(name in everything for name in [*paths, *(node["id"] for node in large["nodes"])])


def test_a_files_name_stays_text_in_mermaid_and_in_the_tree(project):
    name = 'a"] --> x<b>`#59; $$y$$ \x1b[31m\nclick.jsonl'
    project.jsonl(f"in/{name}", prose(3))
    project.build("in")
    chart = project.cli("lineage", "corpus", "--format", "mermaid").out
    label = re.compile(r'  n\d+[(\[]+"((?:[^"<>#`$&]|#\d+;|<br/>)*)"[)\]]+')
    lines = [line for line in chart.splitlines()[1:] if not re.fullmatch(r"  n\d+ --> n\d+", line)]
    shown = [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label.fullmatch(line)[1]) for line in lines]
    visible = name.replace("\x1b", "\\x1b").replace("\n", "\\n")
    assert any(text.endswith(visible) for text in shown)
    assert visible in project.cli("lineage", "corpus").out


def test_openlineages_own_client_takes_the_events_and_writes_them_back_the_same(project, chain):
    """No package ships the JSON schema; the client's classes are generated from it, with its required fields."""
    if os.environ.get("CI") != "true":
        pytest.importorskip("openlineage.client", reason="openlineage-python is not installed")
    from openlineage.client import event_v2
    from openlineage.client.facet_v2 import InputDatasetFacet, RunFacet, dataset_version_dataset
    from openlineage.client.serde import Serde

    def dataset(kind, facets, **fields):
        facet = dataset_version_dataset.DatasetVersionDatasetFacet
        known = {name: facet(each["datasetVersion"], producer=each["_producer"]) for name, each in facets.items()}
        return kind(facets=known, **fields)

    output = project.cli("lineage", "two", "--format", "openlineage").out
    assert output == project.cli("lineage", "two@v1", "--format", "openlineage").out
    start, end = map(json.loads, output.splitlines())
    for event in (start, end):
        parsed = event_v2.RunEvent(
            eventType=event_v2.RunState(event["eventType"]),
            eventTime=event["eventTime"],
            producer=event["producer"],
            run=event_v2.Run(event["run"]["runId"]),
            job=event_v2.Job(**event["job"]),
            inputs=[dataset(event_v2.InputDataset, **each) for each in event["inputs"]],
            outputs=[dataset(event_v2.OutputDataset, **each) for each in event["outputs"]],
        )
        written = Serde.to_dict(parsed)
        for each in [written["job"], *written["inputs"], *written["outputs"]]:
            for key in ("inputFacets", "outputFacets", *(["facets"] if each is written["job"] else [])):
                if each.get(key) == {}:  # as the client writes those that were left out
                    del each[key]
        assert written | {"run": event["run"]} == event
        assert event["run"]["facets"]["tokenloom_build"]["_schemaURL"] == RunFacet._get_schema()
    assert (start["eventType"], end["eventType"], start["run"]) == ("START", "COMPLETE", end["run"])
    assert start["eventTime"] <= end["eventTime"]
    assert end["inputs"][1]["inputFacets"]["tokenloom_use"]["_schemaURL"] == InputDatasetFacet._get_schema()
    assert [each["name"] for each in end["inputs"]] == [chain["two"], f"{project.store}/one@v1"]
    assert end["outputs"][0]["facets"]["version"]["datasetVersion"] == project.load("two").fingerprint


def test_mistakes_are_named(project, chain):
    for arguments, words in [
        (["thre"], "three"),
        (["thre@v1", "--downstream"], "three"),
        (["thre", "--downstream"], 'did you mean "three"'),
        (["0123456789", "--downstream"], "no dataset"),
        (["tokenize/0123456789", "--downstream"], "no artifact"),
        (["", "--downstream"], "name a version"),
        (["one", "--downstream", "--format", "openlineage"], "leave out --downstream"),
        (["one", "--json", "--format", "mermaid"], "not both"),
    ]:
        outcome = project.cli("lineage", *arguments)
        assert outcome.code and words in outcome.err


def test_no_query_imports_prefect(project, chain):
    commands = [
        *(["lineage", "two", "--format", form] for form in ("tree", "mermaid", "openlineage")),
        ["lineage", chain["one"], "--downstream"],
        ["show", "two", "--html", "card.html", "--markdown"],
        ["verify", "two"],
        ["explain", "two", "--token", "0"],
        ["find", "--text", prose(1, "two")[0]],
        ["diff", "one", "two"],
        ["gc"],
    ]
    script = f"""
import sys
from tokenloom.cli import main
for command in {commands!r}:
    try:
        main(command)
    except SystemExit as stop:
        assert not stop.code, command
print("prefect" in sys.modules)
"""
    outcome = project.python("-c", script)
    assert (outcome.code, outcome.out.split()[-1]) == (0, "False"), outcome.err
