"""A graph inside a flow run, and what the UI shows beside its tasks: progress, the card, the lineage, an event."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import NAMESPACE_URL, uuid5

import httpx
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey
from prefect.client.schemas.sorting import ArtifactSort
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.logging import get_run_logger

from tokenloom import lineage
from tokenloom.errors import TokenloomError
from tokenloom.flows.command import Watcher, watcher
from tokenloom.flows.launch import Launch, Report
from tokenloom.hashing import json_digest
from tokenloom.lineage.card_forms import card_markdown, lineage_markdown
from tokenloom.service.late_stops import stop_holder
from tokenloom.storage.store import Store, StoreUrl, store_url
from tokenloom.storage.versions import dataset_of, resolve_ref, summary
from tokenloom.tasks.prefect import PrefectRunner
from tokenloom.tasks.progress import Progress

PUBLISHED_EVENT = "tokenloom.dataset.published"
_UPDATE_SECONDS = 2
_RECENT_CARDS = 20  # several stores may have versions of one name


def run_in_flow(launch: Launch, show: Callable[[Report], object]) -> Report:
    """Run a graph with its jobs as the current flow's tasks.

    `show` puts the result in the UI. A flow's function that is called by itself runs with no server.
    """
    if not FlowRunContext.get():
        return launch.run()
    watching = watcher.get() or Watcher(launch.progress)
    bar = _ProgressBar(watching.progress)
    holder = stop_holder.get()  # a flow of the user's own, which calls `.fn`, has none
    runner = partial(PrefectRunner, before_publishing=holder.hold if holder else None)

    def meanwhile() -> None:
        if holder:
            holder.watch()
        bar.update()

    try:
        watching.outcome = report = replace(launch, progress=watching.progress).run(runner, meanwhile)
    except Exception as error:
        watching.outcome = error
        raise
    watching.progress.doing = "record the run in Prefect"
    bar.show(100)
    show(report)
    return report


class _ProgressBar:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._due, self._shown = progress, 0.0, -1
        self._id: Any = None

    def update(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _UPDATE_SECONDS
            self.show(int(100 * self._progress.share))

    def show(self, percent: int) -> None:
        if percent != self._shown:
            self._shown = percent
            with suppress(httpx.HTTPError):  # the bar is not worth a build
                if self._id:
                    update_progress_artifact(self._id, percent)
                else:
                    self._id = create_progress_artifact(percent, description="Progress")


def artifact_key(name: str, kind: str) -> str:
    """The key of a dataset's card, lineage or evaluation in Prefect.

    Keys take only lower case, digits and dashes. A digest keeps apart names that differ in the rest.
    """
    plain = re.sub("[^a-z0-9-]", "-", name.lower())
    return f"{plain}-{kind}" if plain == name else f"{plain}-{json_digest(name)[:6]}-{kind}"


def report_build(result: Report, name: str, store: StoreUrl) -> None:
    """Show a version once. If the run that published it was killed before it could, a later run does."""
    if result["published"]:
        _announce(result)
        _show_card(result["ref"], store)
        return
    latest = result if result["ref"] else _latest_version(name, store)
    if latest and _lacks_card(latest["ref"]) and _show_card(latest["ref"], store):
        _announce(latest)


def _latest_version(name: str, store: StoreUrl) -> Report | None:
    """The summary of a name's latest version, for an increment that found nothing fresh and so names none."""
    with suppress(TokenloomError):
        opened = Store.existing(store)
        version = resolve_ref(opened, name)
        return dict(summary(opened.files, version, dataset_of(opened, version)))
    return None


def _announce(result: Report) -> None:
    name = result["ref"].partition("@")[0]
    emit_event(
        PUBLISHED_EVENT,
        resource={"prefect.resource.id": f"tokenloom.dataset.{name}", "prefect.resource.name": name},
        payload={key: result[key] for key in ("ref", "fingerprint", "store", "splits")},
        # The server takes two events with one id for one, should two runs find the same version unannounced.
        id=uuid5(NAMESPACE_URL, json_digest([result[key] for key in ("store", "ref", "created")])),
    )


def _lacks_card(ref: str) -> bool:
    wanted = ArtifactFilter(key=ArtifactFilterKey(any_=[artifact_key(ref.partition("@")[0], "card")]))
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        cards = client.read_artifacts(artifact_filter=wanted, sort=ArtifactSort.CREATED_DESC, limit=_RECENT_CARDS)
        return all(card.description != f"Data card of {ref}" for card in cards)
    return False


def _show_card(ref: str, store: StoreUrl) -> bool:
    """Put a version's card and lineage in the UI, and say whether that worked."""
    name, url = ref.partition("@")[0], store_url(store)
    try:
        # No sample documents: forget could not reach their text in Prefect's database.
        card, graph = lineage.card(ref, samples=0, store=url), lineage.upstream(ref, store=url)
        create_markdown_artifact(lineage_markdown(graph), artifact_key(name, "lineage"), f"Lineage of {ref}")
        create_markdown_artifact(card_markdown(card), artifact_key(name, "card"), f"Data card of {ref}")
    except (TokenloomError, httpx.HTTPError) as error:
        get_run_logger().warning("%s is published, but its card could not be shown: %s", ref, error)
        return False
    return True
