"""The evaluation: pin the version and the models -> score the holdout with each student -> compare them."""

from collections.abc import Sequence

import numpy as np

from tokenloom.dataset import Dataset, load
from tokenloom.errors import UsageError, at_least, one_of
from tokenloom.steps import evaluate
from tokenloom.steps.evaluate import Model
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.store import Record
from tokenloom.storage.tables import Columns
from tokenloom.tasks.runner import Runner

_ALL = "(all)"
_FEW_DOCUMENTS = 30  # below this, a standard error is itself too unsure for the rule of two


def score_models(
    run: Runner,
    ref: str,
    student: str | Sequence[str],
    teacher: str | None,
    seq_len: int | None,
    batch_size: int,
    split: str,
) -> Record:
    """One student's report, or the comparison of several. Each student's report is an artifact of its own."""
    at_least(1, seq_len=1 if seq_len is None else seq_len, batch_size=batch_size)
    one_of(("validation", "test"), split=split)
    names = [student] if isinstance(student, str) else list(student)
    if not names:
        raise UsageError("evaluate needs a student: a hub id, or a folder")
    data = load(ref, run.store.files.url)

    def resolve() -> tuple[list[Model], dict[str, Model], int | None]:
        students = [evaluate.pin_model(name) for name in names]
        beside = {"teacher": evaluate.pin_model(teacher)} if teacher else {}
        if len(students) == 1:
            return students, beside, seq_len
        _refuse_repeats(names, students)
        return students, beside, evaluate.shared_seq_len(data, [*students, *beside.values()], seq_len)

    def advance(tokens: int) -> None:
        run.check_stop()
        run.progress.encoded(tokens)
        run.progress.reading(data.ref, run.progress.tokens, len(names) * getattr(data, split).num_tokens)

    students, beside, shared_seq_len = run.call("resolve", "resolve models", resolve, "models")
    jobs = [evaluate.job(data, split, {"student": m} | beside, shared_seq_len, batch_size, advance) for m in students]
    reports = [run.make(job, data.ref, after=["models"]) for job in jobs]  # in turn, so that one student is in memory
    if len(reports) == 1:
        return _alone(run, data, names[0], reports[0])
    comparison = _comparison(run, data, names, reports)
    run.progress.notices += _doubts(names, students, comparison)
    return comparison | {"warnings": list(run.progress.notices)}


def _refuse_repeats(names: list[str], students: list[Model]) -> None:
    pins = [(model.name, model.revision) for model in students]
    for number, pin in enumerate(pins):
        if pin in pins[:number]:
            raise UsageError(f"{names[number]} is given as a student twice: give each model once")


def _alone(run: Runner, data: Dataset, name: str, report: Artifact) -> Record:
    loss = report.meta["overall"]["student"]["loss"]
    return {
        **report.meta,
        "ref": data.ref,
        "models": report.params["models"],
        "artifact": report.id,
        "cached": not run.made(report),
        "message": f"{name} has a loss of {loss:.4f} on the holdout of {data.ref}",
    }


def _comparison(run: Runner, data: Dataset, names: list[str], reports: list[Artifact]) -> Record:
    """Each student beside the first, for each source and overall."""
    first = reports[0]
    losses = [evaluate.document_losses(run.store.files, report) for report in reports]
    sources = []
    for number, source in enumerate(first.meta["sources"]):
        is_own = losses[0]["source"] == number
        own = [{name: column[is_own] for name, column in each.items()} for each in losses]
        figures = [report.meta["sources"][number] for report in reports]
        sources.append({"name": source["name"], **_side_by_side(names, figures, own)})
    overall = _side_by_side(names, [report.meta["overall"] for report in reports], losses)
    students = [
        {
            "name": name,
            "revision": report.params["models"]["student"]["revision"],
            "artifact": report.id,
            "cached": not run.made(report),
        }
        for name, report in zip(names, reports, strict=True)
    ]
    differences = ", ".join(map(_in_words, overall["students"][1:]))
    return {
        "ref": data.ref,
        "seq_len": first.meta["seq_len"],
        "fingerprint": first.meta["fingerprint"],
        "students": students,
        "teacher": first.params["models"].get("teacher"),
        "sources": sources,
        "overall": overall,
        "message": f"on the holdout of {data.ref}, the loss differs from that of {names[0]} by {differences}",
    }


def _side_by_side(names: list[str], figures: list[Record], losses: list[Columns]) -> Record:
    """One source's part of a comparison, from each student's figures and losses on the same documents."""
    from tokenloom.distill.differences import paired_difference

    baseline = losses[0]
    students = [
        {"name": name, **own["student"], "kl": own["kl"], "difference": None, "standard_error": None}
        for name, own in zip(names, figures, strict=True)
    ]
    for student, own_losses in zip(students[1:], losses[1:], strict=True):
        gaps = own_losses["nats"] - baseline["nats"]
        student["difference"], student["standard_error"] = paired_difference(baseline["hash"], baseline["tokens"], gaps)
    return {
        "documents": len(np.unique(baseline["hash"])),
        "tokens": figures[0]["tokens"],
        "bytes": figures[0]["bytes"],
        "students": students,
        "teacher": figures[0].get("teacher"),
    }


def _in_words(student: Record) -> str:
    error = "" if student["standard_error"] is None else f" (standard error {student['standard_error']:.4f})"
    return f"{student['difference']:+.4f}{error} for {student['name']}"


def _doubts(names: list[str], students: list[Model], comparison: Record) -> list[str]:
    """What weakens a comparison without ruling it out."""
    doubts = []
    if unchecked := [name for name, model in zip(names, students, strict=True) if not model.tokenizer]:
        doubts.append(
            f"there is no tokenizer.json beside {', '.join(unchecked)}, so only the vocabulary's size was checked: "
            "a model that was trained with another tokenizer of that size would just seem poor"
        )
    if small := [source["name"] for source in comparison["sources"] if source["documents"] < _FEW_DOCUMENTS]:
        doubts.append(
            f"fewer than {_FEW_DOCUMENTS} documents of {', '.join(small)} are held out, too few to trust a standard "
            "error: score on a version with a larger holdout"
        )
    return doubts


def table(report: Record) -> list[Record]:
    """A row for each source and model, and then for all sources together."""
    parts = [*report["sources"], report["overall"]]
    if "students" in report:
        return [row for part in parts for row in _compared_rows(part, report["teacher"])]
    return [
        {"source": part.get("name", _ALL), "model": role, "tokens": part["tokens"]}
        | {key: round(value, 4) for key, value in part[role].items()}
        | {"kl": round(part["kl"], 4) if role == "student" and part["kl"] is not None else None}
        for part in parts
        for role in report["models"]
    ]


def _compared_rows(part: Record, teacher: Record | None) -> list[Record]:
    models = part["students"]
    keys = ["loss", "perplexity", "bits_per_byte", "difference", "standard_error"]
    if teacher:
        models = [*models, {"name": f"{teacher['name']} (teacher)", **part["teacher"]}]
        keys.append("kl")
    source = {"source": part.get("name", _ALL), "documents": part["documents"], "tokens": part["tokens"]}
    return [source | {"model": model["name"]} | {key: _rounded(model.get(key)) for key in keys} for model in models]


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
