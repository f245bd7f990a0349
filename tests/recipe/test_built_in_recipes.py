"""Each built-in recipe, scaled down, against a loopback hub laid out as the real data sets are."""

import io
import json
import tarfile
from pathlib import Path

import pytest

from tests.corpus import prose
from tests.pages import crawl, page, paragraphs
from tests.project import work
from tests.reference import GPT2_END, documents, hub_file, split_source, tiktoken_gpt2
from tests.servers.hub import card
from tokenloom import lineage
from tokenloom.recipe.files import read_recipe

M = 20  # tokens, for each million of the full recipe
SCALE = M / 1e6
FINEWEB, SMOLLM, COSMOPEDIA = "HuggingFaceFW/fineweb-edu", "HuggingFaceTB/smollm-corpus", "HuggingFaceTB/cosmopedia"
COSMOPEDIA_V2, WIKITEXT = "HuggingFaceTB/cosmopedia-v2", "Salesforce/wikitext"
OPENWEBTEXT, C4, FINEPDFS = "Skylion007/openwebtext", "allenai/c4", "HuggingFaceFW/finepdfs"
TEXTBOOKS = ["openstax", "stanford", "wikihow", "stories", "khanacademy"]

ARTICLES = [
    [f" = Title {number} = \n", "", f" {text} \n", "", " = = Section = = \n", "", " More . \n", ""]
    for number, text in enumerate(prose(60, "wiki"))
]
WEB = prose(600, "edu")  # the FineWeb-Edu selections share documents, in different orders
FILES = {
    FINEWEB: {"sample-10BT": ("sample/10BT/000_00000.parquet", WEB[::2] + WEB[1::2])},
    COSMOPEDIA_V2: {"fineweb-edu-dedup": ("fineweb-edu-dedup/train-00000-of-00001.parquet", WEB)},
    SMOLLM: {
        "fineweb-edu-dedup": ("fineweb-edu-dedup/train-00000-of-00234.parquet", WEB[20:]),
        "cosmopedia-v2": ("cosmopedia-v2/train-00000-of-00104.parquet", prose(200, "cosmo")),
    },
    COSMOPEDIA: {name: (f"data/{name}/train-00000-of-00002.parquet", prose(7, name)) for name in TEXTBOOKS},
    WIKITEXT: {
        "wikitext-103-raw-v1": ("wikitext-103-raw-v1/train-00000.parquet", ["", *(r for a in ARTICLES for r in a)])
    },
    OPENWEBTEXT: {"plain_text": ("plain_text/train-00000-of-00080.parquet", prose(200, "owt"))},
    C4: {"en": ("en/c4-train.00000-of-01024.json.gz", prose(250, "c4"))},
    FINEPDFS: {"eng_Latn": ("data/eng_Latn/train/000_00000.parquet", prose(50, "pdf"))},
}


@pytest.fixture
def publish(hub, project):
    """Puts the data sets on the hub, but for those in `missing`, and with only so many rows of those in `short`."""

    def push(missing=(), short=None):
        for repository in FILES.keys() - missing:
            configs = FILES[repository]
            files = {"README.md": card(**{name: f"{Path(path).parent}/*" for name, (path, _) in configs.items()})}
            for path, rows in configs.values():
                write = project.parquet if path.endswith("parquet") else project.jsonl
                files[path] = Path(write(path, rows[: (short or {}).get(repository)])).read_bytes()
            hub.push(repository, files)

    return push


def build(project, name, *options, tokenizer="bytes", scale=SCALE):
    fixed = ["--no-server", "--workers=1", "--json", f"--scale={scale}", f"--set=tokenizer={tokenizer}"]
    return project.cli("build", name, f"--set=name={name}", *fixed, *options).json()


def given(report):
    return {source["name"]: source["tokens"] for source in report["sources"]}


def roles(report):
    return {source["name"]: source["used_as"] for source in report["sources"] if source["used_as"] != "source"}


def rows_of(repository, config):
    return FILES[repository][config][1]


def training(project, name, source):
    return [document for document in documents(project.load(name).train) if document.source == source]


def decoded(document):
    return bytes(document.ids[:-1]).decode(errors="replace")


@pytest.mark.slow
def test_clean_demo_shows_every_way_of_choosing_and_meets_its_budget(project):
    outcome = project.cli("build", "clean-demo", "--no-server")
    assert outcome.code == 0, outcome.err
    reasons = {stage["reason"].partition(":")[0] for stage in lineage.card("clean-demo")["funnel"]["stages"]}
    assert reasons >= {"where", "not_sampled", "language", "quality", "contaminated", "near_duplicate", "not_taken"}
    assert project.load("clean-demo").train.source("library").num_tokens == 500_000


@pytest.mark.parametrize("name", ["fineweb-style", "dclm-style"])
def test_a_recipe_for_crawls_takes_the_users_path(project, monkeypatch, name):
    monkeypatch.chdir(project.folder)
    project.write("mine/a.warc.gz", crawl([page(paragraphs(n, "de" if n < 3 else "en")) for n in range(30)]))
    project.jsonl("good.jsonl", ["\n".join(paragraphs(n)) for n in range(100, 120)])
    report = project.cli(
        "build", name, "--set", "sources.crawl.path=mine", "--no-server", "--workers", 1, "--json"
    ).json()
    assert report["sources"][0]["dropped"] == {"blank": 0, "language": 3}


def test_recipes_lists_and_prints_them(project):
    names = [entry["name"] for entry in project.cli("recipes", "--json").json()["recipes"]]
    assert names == [
        "clean-demo",
        "dclm-style",
        "demo",
        "fineweb-style",
        "mixture1b",
        "mixture250m",
        "mixture500m",
        "physics-scenes",
        "wikitext103",
        "wikitext2",
    ]
    listed = project.cli("recipes").out
    for name in names:
        assert name in listed
        copy = read_recipe(project.write("copy.yaml", project.cli("recipes", name).out))
        assert copy.model_dump(exclude={"folder"}) == read_recipe(name).model_dump(exclude={"folder"})
    for command in ("recipes", "build"):
        outcome = project.cli(command, "mixture1g")
        assert (outcome.code, 'did you mean "mixture1b"' in outcome.err) == (2, True)


def test_scale_shrinks_budgets_skips_and_thresholds_after_set():
    recipe = read_recipe("mixture1b", ["sources.c4.tokens=1B", "seed=3"], scale=0.001)
    assert list(recipe.budgets().values()) == [700_000, 250_000, 1_000_000, 150_000]
    assert [source.skip_docs for source in [*recipe.sources, *recipe.reserves]] == [800, 150, 0, 50, 500]
    assert (recipe.sources[0].fallback_below, recipe.seed) == (400_000, 3)
    for name, thresholds in {"mixture250m": (200_000, 255_000), "mixture500m": (450_000, 510_000)}.items():
        top_up = read_recipe(name, scale=0.001).top_up
        assert (top_up.below, top_up.to) == thresholds
    assert read_recipe("mixture500m", scale=0.001).sources[0].fallback_below == 100_000


def test_wikitext2_is_split_into_articles_in_gpt2_ids(project, http):
    articles = ["".join(row or " \n" for row in article) for article in ARTICLES]
    project.write("train.txt", " \n" + "".join(articles))
    gpt2 = hub_file("openai-community/gpt2", "tokenizer.json")
    build(
        project, "wikitext2", f"--set=sources.wikitext.path={http.url('train.txt')}", "--set=holdout=0", tokenizer=gpt2
    )
    found = documents(project.load("wikitext2").train)
    assert {document.ids[-1] for document in found} == {GPT2_END}
    assert [tiktoken_gpt2().decode(list(d.ids[:-1])).rstrip() for d in found] == [text.rstrip() for text in articles]


def test_wikitext103_joins_rows_into_articles(project, publish):
    publish()
    assert given(build(project, "wikitext103", "--set=holdout=0")) == {"wikitext": 80 * M}
    found = [decoded(document) for document in documents(project.load("wikitext103").train)[:-1]]
    assert len(found) > 5
    assert found == ["".join(row or "\n" for row in article) for article in ARTICLES[: len(found)]]


def test_mixture250m_takes_the_configs_in_turn(project, hub, publish):
    publish()
    report = build(project, "mixture250m")
    assert list(given(report).items()) == [("fineweb-edu", 110 * M), ("cosmopedia", 65 * M), ("wikitext", 80 * M)]
    textbooks = [row for name in TEXTBOOKS for row in rows_of(COSMOPEDIA, name)]
    expected = split_source(textbooks, "cosmopedia", 65 * M, fraction=0.01)[0]
    assert training(project, "mixture250m", "cosmopedia") == expected
    assert [part["config"] for part in report["sources"][1]["parts"]] == TEXTBOOKS[:3]
    assert not [request for request in hub.requests if OPENWEBTEXT in request.name]
    assert work(build(project, "mixture250m")) == []


@pytest.mark.parametrize("missing", [COSMOPEDIA, FINEWEB, WIKITEXT])
def test_mixture250m_is_topped_up_when_a_source_fails(project, publish, missing):
    publish(missing=[missing])
    report = build(project, "mixture250m")
    assert (roles(report), report["splits"]["train"]["tokens"]) == ({"openwebtext": "top_up"}, 255 * M)
    assert missing in "".join(error for source in report["sources"] for error in source["errors"])


def test_mixture250m_is_not_topped_up_above_its_threshold(project, publish):
    publish(short={COSMOPEDIA: 1})
    report = build(project, "mixture250m")
    assert 200 * M <= report["splits"]["train"]["tokens"] < 255 * M
    assert roles(report) == {}


def test_mixture500m_falls_back_and_then_tries_its_first_choice_again(project, publish):
    rest = [("cosmopedia-v2", 100 * M), ("openwebtext", 100 * M), ("wikitext", 80 * M), ("finepdfs", 30 * M)]
    publish(missing=[COSMOPEDIA_V2])
    report = build(project, "mixture500m")
    assert list(given(report).items()) == [("fineweb-edu-dedup", 0), ("smollm-fineweb-edu", 200 * M), *rest]
    assert COSMOPEDIA_V2 in report["sources"][1]["reason"]
    publish()
    assert list(given(build(project, "mixture500m")).items()) == [("fineweb-edu-dedup", 200 * M), *rest]


def test_mixture500m_adds_its_fallback_after_a_short_source_and_is_topped_up(project, publish):
    publish(missing=[OPENWEBTEXT], short={COSMOPEDIA_V2: 10})
    report = build(project, "mixture500m")
    tokens = given(report)
    assert roles(report) == {"smollm-fineweb-edu": "fallback", "c4": "top_up"}
    assert 0 < tokens["fineweb-edu-dedup"] == 200 * M - tokens["smollm-fineweb-edu"]
    assert (tokens["c4"], report["splits"]["train"]["tokens"]) == (100 * M, 510 * M)


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("mixture1b", {"missing": [C4]}),
        ("mixture1b", {"missing": [FINEWEB], "short": {SMOLLM: 120}}),
        ("mixture500m", {"missing": [FINEPDFS]}),
        ("mixture250m", {"missing": [FINEWEB], "short": {OPENWEBTEXT: 2}}),
    ],
)
def test_a_mixture_fails_if_nothing_makes_up_for_a_lost_source(project, publish, name, faults):
    publish(**faults)
    outcome = project.cli("build", name, "--no-server", "--workers=1", f"--scale={SCALE}", "--set=tokenizer=bytes")
    assert (outcome.code, project.refs()) == (1, [])


def test_a_scaled_build_is_a_trial_and_never_the_latest_version(project):
    recipe = project.recipe({"path": project.jsonl("a.jsonl", prose(90)), "tokens": 1000}, fresh_from="corpus")

    def built(*options):
        return project.cli("build", recipe, "--no-server", "--workers=1", "--json", *options).json()["ref"]

    assert [built("--scale=0.1"), built(), built("--scale=0.1")] == ["corpus-trial@v1", "corpus@v1", "corpus-trial@v2"]
    assert project.load("corpus").train.num_tokens == 1000
    assert built("--scale=0.1", "--set=name=small") == "small@v1"


def test_mixture1b_keeps_its_skips(project, publish):
    publish()
    build(project, "mixture1b")
    table = [
        ("fineweb-edu", rows_of(FINEWEB, "sample-10BT"), 700 * M, 16),
        ("cosmopedia-v2", rows_of(SMOLLM, "cosmopedia-v2"), 250 * M, 3),
        ("c4", rows_of(C4, "en"), 250 * M, 0),
        ("openwebtext", rows_of(OPENWEBTEXT, "plain_text"), 150 * M, 1),
    ]
    expected = [d for name, rows, tokens, skip in table for d in split_source(rows, name, tokens, skip, 0.01)[0]]
    assert documents(project.load("mixture1b").train) == expected


@pytest.mark.parametrize("missing", [[], [FINEWEB]], ids=["first choice", "fallback"])
@pytest.mark.slow
def test_mixture1b_is_fresh_from_every_mixture500m(project, hub, publish, missing):
    publish(missing=[*missing, OPENWEBTEXT])
    refs = [build(project, "mixture500m")["ref"]]  # topped up from c4
    publish(missing=missing)
    refs.append(build(project, "mixture500m")["ref"])
    report = build(project, "mixture1b")
    used = {document.hash for ref in refs for document in documents(project.load(ref).train)}
    assert not used & {document.hash for document in documents(project.load("mixture1b").train)}
    assert report["splits"]["train"]["tokens"] == 1350 * M
    assert roles(report) == ({"smollm-fineweb-edu": "fallback"} if missing else {})
    assert all(source["dropped"]["not_fresh"] for source in report["sources"] if source["tokens"])


def scene_archive(kind, numbers):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for number in numbers:
            lines = [{"scenario_type": kind}, {"frame": 1, "objects": [{"id": number}]}]
            data = b"not a scene" if number is None else "\n".join(map(json.dumps, lines)).encode()
            member = tarfile.TarInfo(f"{kind}/scene_{number}.jsonl")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def word_tokenizer(words):
    """One id for each word, between <s> and </s>."""
    vocabulary = {word: number for number, word in enumerate(["<unk>", "<s>", "</s>", *words])}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    begin, end = ({"SpecialToken": {"id": token, "type_id": 0}} for token in ("<s>", "</s>"))
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    specials = {token: {"id": token, "ids": [vocabulary[token]], "tokens": [token]} for token in ("<s>", "</s>")}
    template = {"single": [begin, first, end], "pair": [first, second], "special_tokens": specials}
    return {
        "version": "1.0",
        "added_tokens": [{"id": vocabulary[token], "content": token} | flags for token in specials],
        "normalizer": None,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {"type": "TemplateProcessing"} | template,
        "decoder": None,
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
    }


@pytest.mark.slow
def test_physics_scenes_takes_one_of_each_kind_in_turn(project, hub, vectors, monkeypatch):
    kinds = vectors("shifted_blocks")["scenario_types"]
    files = {f"train/{kind}.tar.gz": scene_archive(kind, [0, 1]) for kind in kinds}
    files |= {f"val/{kind}.tar.gz": scene_archive(kind, [9]) for kind in kinds}
    files["train/jenga.tar.gz"] = scene_archive("jenga", [0, None, 9, 1, 2])  # one damaged, one also in val/
    hub.push("AlexWortega/physics-scenarios-packed", files)
    monkeypatch.chdir(project.folder)
    command = ["build", "physics-scenes", "--no-server", "--workers=1", "--json"]
    assert "tokenizer.json" in project.cli(*command).err
    tokenizer = word_tokenizer(["scenario_type", "frame", "1:", *"0129", *kinds])
    project.write("tokenizer.json", json.dumps(tokenizer))
    report = project.cli(*command).json()

    def ids(kind, number):
        return tuple(tokenizer["model"]["vocab"][w] for w in f"<s> scenario_type {kind} frame 1: {number} </s>".split())

    data = project.load("physics-scenes")
    expected = [*(ids(kind, number) for number in (0, 1) for kind in kinds), ids("jenga", 2)]
    assert [document.ids for document in documents(data.train)] == expected
    assert [document.ids for document in documents(data.validation)] == [ids(kind, 9) for kind in kinds]
    assert sum(report["sources"][kinds.index("jenga")]["dropped"].values()) == 2
