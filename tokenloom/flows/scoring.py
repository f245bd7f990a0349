"""The evaluation: pin the version and the models -> score the holdout."""

from tokenloom.errors import at_least, one_of
from tokenloom.steps import evaluate
from tokenloom.storage.dataset import load
from tokenloom.storage.store import Record
from tokenloom.tasks.runner import Runner


def score_models(
    run: Runner, ref: str, student: str, teacher: str | None, seq_len: int | None, batch_size: int, split: str
) -> Record:
    at_least(1, seq_len=1 if seq_len is None else seq_len, batch_size=batch_size)
    one_of(("validation", "test"), split=split)
    data = load(ref, run.store.files.url)
    names = {"student": student} | ({"teacher": teacher} if teacher else {})
    models = run.call(
        "resolve", "resolve models", lambda: {r: evaluate.pin_model(n) for r, n in names.items()}, "models"
    )

    def advance(tokens: int) -> None:
        run.check_stop()
        run.progress.encoded(tokens)
        run.progress.reading(data.ref, run.progress.tokens, getattr(data, split).num_tokens)

    report = run.make(evaluate.job(data, split, models, seq_len, batch_size, advance), data.ref, after=["models"])
    loss = report.meta["overall"]["student"]["loss"]
    return {
        **report.meta,
        "ref": data.ref,
        "models": report.params["models"],
        "artifact": report.id,
        "cached": not run.made(report),
        "message": f"{student} has a loss of {loss:.4f} on the holdout of {data.ref}",
    }


def table(report: Record) -> list[Record]:
    """A row for each source and model, and then for all sources together."""
    return [
        {"source": part.get("name", "(all)"), "model": role, "tokens": part["tokens"]}
        | {key: round(value, 4) for key, value in part[role].items()}
        | {"kl": round(part["kl"], 4) if role == "student" and part["kl"] is not None else None}
        for part in [*report["sources"], report["overall"]]
        for role in report["models"]
    ]
