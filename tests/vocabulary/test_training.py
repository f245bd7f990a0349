"""`tokenloom train-tokenizer`: what it trains on, what it writes, and what it prints."""

import numpy as np
import pytest
import rustbpe

from tests.chats import chat, chat_source, with_template
from tests.corpus import AWKWARD, prose
from tests.reference import is_held_out
from tokenloom.dataset import span_of
from tokenloom.errors import TokenizerError, UsageError
from tokenloom.hashing import document_hash
from tokenloom.randomness import ranks
from tokenloom.tokenizing.engines import open_engine
from tokenloom.vocabulary import train_tokenizer
from tokenloom.vocabulary.bpe import PATTERN
from tokenloom.vocabulary.sampling import sample_of


@pytest.fixture
def corpus(project):
    return project.dataset(project.jsonl("a.jsonl", prose(300)))


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("tokenloom.tracing.exact._BATCH_TOKENS", 512)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def trained_files(project, ref="corpus", **options):
    train_tokenizer(ref, project.folder / "tok", **{"vocab_size": 330} | options)
    return files_in(project.folder / "tok")


def sampled(data, size):
    return sorted(sample_of(span_of(data.train), size).texts())


def test_a_recipe_gets_the_ids_of_a_trainer_that_saw_each_training_text_once(project):
    texts = [*prose(200), *AWKWARD]
    project.build(project.jsonl("a.jsonl", texts + texts[1:2] * 99), holdout=0.3)
    options = ["--vocab-size", 400, "--special", "<|pad|>", "--special", "<｜用户｜>", "--json"]
    result = project.cli("train-tokenizer", "corpus", project.folder / "tok", *options).json()
    training = [text for text in texts if not is_held_out(text, 0.3)]
    assert texts[1] in training
    assert (result["documents"], result["bytes"]) == (len(training), len("".join(training).encode()))
    assert result["special_tokens"] == {"<|endoftext|>": 397, "<|pad|>": 398, "<｜用户｜>": 399}

    trainer = rustbpe.Tokenizer()
    trainer.train_from_iterator(training, 397, pattern=PATTERN)
    data = project.dataset(project.jsonl("b.jsonl", texts), name="again", tokenizer="tok")
    assert (data.vocab_size, data.eos_id) == (400, 397)
    assert data.train.tokens().tolist() == [token for text in texts for token in [*trainer.encode(text), 397]]
    assert data.decode([397, 398, 399]) == "<|endoftext|><|pad|><｜用户｜>"


def test_order_seed_repeats_and_the_versions_tokenizer_change_nothing(project, small_batches):
    texts = prose(300)
    project.build(project.jsonl("a.jsonl", texts))
    repeated = {"path": project.jsonl("b.jsonl", texts[::-1]), "tokens": 30_000, "on_short": "repeat"}
    repeated["max_repeats"] = 20
    project.build(repeated, name="other", tokenizer="gpt2", order="shuffle", seed=7)
    assert trained_files(project, max_bytes="5k") == trained_files(project, "other", max_bytes=5000)
    assert trained_files(project, max_bytes="5kB") != trained_files(project)


def test_every_run_writes_the_same_bytes_on_any_number_of_threads(project, corpus):
    for threads in (1, 5):
        outcome = project.run(
            "train-tokenizer", "corpus", f"on{threads}", "--vocab-size", 420, RAYON_NUM_THREADS=threads
        )
        assert outcome.code == 0, outcome.err
    assert files_in(project.folder / "on1") == files_in(project.folder / "on5")


@pytest.mark.parametrize("size", [1, 700, 5001, 10**9])
def test_a_sample_is_the_start_of_one_order_cut_to_fit(corpus, small_batches, size):
    texts = prose(300)
    order = np.argsort(ranks(np.array([document_hash(text) for text in texts], np.uint64), "tokenizer", 0))
    wanted, room = [], size
    for text in (texts[number].encode() for number in order):
        if room > 0:
            wanted.append(text[:room].decode(errors="ignore"))
        room -= len(text)
    assert sampled(corpus, size) == sorted(wanted)


def test_a_sample_owes_nothing_to_a_documents_side_or_to_a_sources_sample(project):
    texts = [f"text {number:04}" for number in range(2000)]
    path = project.jsonl("a.jsonl", texts)
    taken = set(sampled(project.dataset(path), 9 * 500))
    half = {texts[row] for row in project.dataset({"path": path, "sample": 0.5}).train.documents()["row"].to_pylist()}
    for others in (half, {text for text in texts if is_held_out(text, 0.5)}):
        assert len(taken) == 500 and 210 < len(taken & others) < 290


def test_conversations_give_their_words(project):
    conversations = [chat('Say "hi"\ntwice', "hi hi"), chat("And now?", "Ça va")]
    data = project.dataset(chat_source(project, conversations), **with_template(project))
    assert sampled(data, 1000) == ["And now?\n\nÇa va", 'Say "hi"\ntwice\n\nhi hi']


def test_a_barred_text_is_not_learnt_from(project):
    secret = "the launch code is quizzical zebra umbrella"
    data = project.dataset(project.jsonl("a.jsonl", [secret, "one", "two"]))
    assert project.cli("forget", "--text", secret).code == 0
    assert sampled(data, 1000) == ["one", "two"]


def test_bytes_per_token_are_those_of_each_sources_validation_text(project):
    texts = {"web": prose(90), "web1": [text.upper() for text in prose(60, "book")], "web2": prose(2)[1:]}
    paths = [project.jsonl(f"{name}.jsonl", rows) for name, rows in texts.items()]
    project.build(*paths, holdout=0.3)
    command = "train-tokenizer", "corpus@v1", project.folder / "tok", "--vocab-size", 350
    *sources, empty = project.cli(*command, "--json").json()["sources"]
    lines = [line.split() for line in project.cli(*command).out.splitlines()]
    built = [project.dataset(*paths, holdout=0.3, tokenizer=name).validation for name in ("tok", "gpt2")]
    for name, source in zip(["web", "web1"], sources, strict=True):
        size = sum(len(text.encode()) for text in texts[name] if is_held_out(text, 0.3))
        ours, gpt2 = (size / (each.source(name).num_tokens - each.source(name).num_documents) for each in built)
        assert (source["bytes_per_token"], source["gpt2_bytes_per_token"]) == (ours, gpt2)
        assert [line[-2:] for line in lines if line[:1] == [name]] == [[f"{ours:.2f}", f"{gpt2:.2f}"]]
    assert (empty["name"], empty["documents"], empty["bytes_per_token"]) == ("web2", 0, None)


def test_without_gpt2_the_tokenizer_is_written_and_measured(project, monkeypatch):
    def out_of_reach():
        raise TokenizerError("no connection")

    monkeypatch.setattr("tokenloom.tokenizing.resolve._read_gpt2", out_of_reach)
    project.build(project.jsonl("a.jsonl", prose(90)), holdout=0.3)
    outcome = project.cli("train-tokenizer", "corpus", project.folder / "tok", "--vocab-size", 300, "--json")
    (source,) = outcome.json()["sources"]
    assert source["bytes_per_token"] > 1 and source["gpt2_bytes_per_token"] is None
    assert "warning: GPT-2's tokenizer could not be fetched" in outcome.err
    assert open_engine("tokenizers", files_in(project.folder / "tok")["tokenizer.json"]).vocab_size() == 300


def test_a_version_with_no_holdout_says_so(project, corpus):
    outcome = project.cli("train-tokenizer", "corpus", project.folder / "tok", "--vocab-size", 257)
    assert outcome.code == 0 and "has no validation documents" in outcome.err


def test_too_little_text_names_the_size_that_it_gives(project):
    project.build(project.jsonl("a.jsonl", ["abcd"]))
    with pytest.raises(UsageError, match="too little for 261 ids: it gives at most 260"):
        trained_files(project, vocab_size=261)
    assert not (project.folder / "tok").exists()
    assert trained_files(project, vocab_size=260)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": 257, "special": ["<|pad|>"]}, "must be from 258"),
        ({"vocab_size": 2**32}, "must be from 257"),
        ({"vocab_size": 300.5}, "whole number"),
        ({"max_bytes": "lots"}, "such as 500M"),
        ({"max_bytes": 0}, "at least 1"),
        ({"special": [""]}, "not blank"),
        ({"special": ["<café>"]}, "would not decode to itself"),
        ({"special": ["a"]}, "an ordinary token too"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(project, corpus, options, message):
    with pytest.raises(UsageError, match=message):
        trained_files(project, **options)
    assert not (project.folder / "tok").exists()


def test_more_text_than_the_trainer_can_count_is_refused(project, corpus, monkeypatch):
    monkeypatch.setattr("tokenloom.vocabulary.training.MOST_BYTES", 5000)
    with pytest.raises(UsageError, match="counts in 32 bits"):
        trained_files(project)
    assert trained_files(project, max_bytes=5000)


@pytest.mark.parametrize("change", ["another file", "an edited config", "another tokenizer"])
def test_a_folder_that_holds_other_things_is_left_alone(project, corpus, change):
    config = trained_files(project)["tokenizer_config.json"]
    if change == "another file":
        project.write("tok/model.safetensors", "weights")
    elif change == "an edited config":
        project.write("tok/tokenizer_config.json", config.replace(b"{", b'{"chat_template": "mine",'))
    else:
        corpus.save_tokenizer(project.folder / "tok")
    before = files_in(project.folder / "tok")
    with pytest.raises(UsageError, match="which train-tokenizer did not write"):
        trained_files(project, vocab_size=300)
    assert files_in(project.folder / "tok") == before


@pytest.mark.parametrize("out", ["a.jsonl", "a.jsonl/tok", "memory://tok", ""])
def test_what_is_no_local_folder_is_refused(project, corpus, monkeypatch, out):
    monkeypatch.chdir(project.folder)
    with pytest.raises(UsageError, match="folder"):
        train_tokenizer("corpus", out, vocab_size=300)
