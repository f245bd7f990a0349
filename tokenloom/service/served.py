"""Flows that bring their own server when none is configured, and keep credentials out of their parameters."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import prefect
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import ParameterTypeError
from prefect.logging import get_run_logger
from prefect.logging.handlers import APILogWorker, PrefectConsoleHandler
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.states import Completed, Failed

from tokenloom.errors import TokenloomError
from tokenloom.redaction import redact_all
from tokenloom.service.embedded import embedded_server
from tokenloom.service.endings import ending
from tokenloom.service.forms import form_signature
from tokenloom.service.late_stops import holding_late_stops, overrule_cancel, passing_on_late_stops
from tokenloom.service.passwords import login_for
from tokenloom.service.places import refuse_temporary_store
from tokenloom.storage.store import Record
from tokenloom.tasks.prefect import submitted
from tokenloom.waiting import spawn

P = ParamSpec("P")
R = TypeVar("R")

# How many task runs of each flow run the embedded server must have stored before it may stop.
_expected: ContextVar[dict[str, int] | None] = ContextVar("expected", default=None)


def _is_news(record: logging.LogRecord) -> bool:
    """Prefect would repeat an error that a state has reported, as unexpected, and give a user's mistake a traceback."""
    error = record.exc_info[1] if record.exc_info else None
    if not record.exc_info or not isinstance(error, TokenloomError | ParameterTypeError | None):
        return True
    record.exc_info = None
    repeated = str(record.msg).startswith(("Engine execution exited", "Task run failed with"))
    if repeated and isinstance(error, ParameterTypeError):  # this is the run's only word on it
        record.msg, record.args = "%s", (str(error),)
        return True
    return not repeated


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_is_news)


class _ServedFlow(prefect.Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with passing_on_late_stops(), _on_a_server():
            return super().__call__(*args, **kwargs)

    def with_options(self, **options: Any) -> prefect.Flow[P, R]:
        changed = super().with_options(**options)
        changed.__class__ = type(self)  # Prefect makes a plain Flow, whatever it starts from
        return changed

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        try:
            return super().validate_parameters(parameters)
        except ParameterTypeError as error:  # its first line is only a heading
            faults = [line.removeprefix(" - ").replace("Value error, ", "") for line in str(error).splitlines()[1:]]
            raise ParameterTypeError("; ".join(faults) or str(error)) from None

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        redacted: dict[str, Any] = redact_all(super().serialize_parameters(parameters))
        return redacted


def served_flow(**options: Any) -> Callable[[Callable[P, Record]], prefect.Flow[P, Record]]:
    return lambda function: _ServedFlow(_with_plain_ending(function), persist_result=False, **options)


def _with_plain_ending(function: Callable[P, Record]) -> Callable[P, Record]:
    """The run's last state says what came of it, or what to fix, with no traceback before that."""

    @wraps(function)
    def flow(*args: P.args, **kwargs: P.kwargs) -> Any:
        context = FlowRunContext.get()
        if not context or not isinstance(context.flow, _ServedFlow) or context.flow.fn is not flow:  # called as `.fn`
            return function(*args, **kwargs)
        log = get_run_logger()
        try:
            refuse_temporary_store((context.parameters or {}).get("store"))
            with holding_late_stops():
                result = function(*args, **kwargs)
                message = ending(result)
                log.info("%s", message)
                if context.flow_run:
                    overrule_cancel(context.flow_run, message)
        except TokenloomError as error:
            log.error("%s", error)
            return Failed(message=str(error), data=error)
        except BaseException as error:
            if not isinstance(error, Exception):
                log.warning("Stopped. Finished pieces are kept: run it again to go on.")
            raise
        finally:
            run_id = str(context.flow_run and context.flow_run.id)
            count = submitted.pop(run_id, 0)
            if (expected := _expected.get()) is not None:
                expected[run_id] = count
        return Completed(message=message, data=result)

    flow.__signature__ = form_signature(function)  # type: ignore[attr-defined]
    return flow


def _on_a_server() -> AbstractContextManager[object]:
    """The one that the settings name, with its password if it is the user's own `serve`, or else the embedded one."""
    settings = get_current_settings()
    if not settings.api.url:
        return _on_embedded_server()
    login = login_for(settings.api.url, settings.home)
    return _logged_in(*login) if login else nullcontext()


def _logged_in(url: str, password: str) -> AbstractContextManager[object]:
    return temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password})


@contextmanager
def _on_embedded_server() -> Iterator[None]:
    settings = get_current_settings()
    server = embedded_server(settings.to_environment_variables(exclude_unset=True))
    server.wait(settings.home)
    expected: dict[str, int] = {}
    token = _expected.set(expected)
    patience = 30.0
    with quiet_console(), _logged_in(server.url, server.password):
        try:
            yield
        except BaseException as error:
            patience = patience if isinstance(error, Exception) else 1  # Ctrl-C must not wait
            raise
        finally:
            _expected.reset(token)
            for service in (EventsWorker, APILogWorker):  # in a thread, since beside an event loop it would not wait
                spawn(partial(service.drain_all, timeout=patience)).result()
            for flow_run, count in expected.items():
                server.await_tasks(flow_run, count, patience)


@contextmanager
def quiet_console() -> Iterator[None]:
    """Keep Prefect's logs off the console. They still reach its server."""

    def others(record: logging.LogRecord) -> bool:
        return not record.name.startswith("prefect")

    loggers = [logging.getLogger(), *logging.getLogger().manager.loggerDict.values()]
    handlers = {h for log in loggers for h in getattr(log, "handlers", []) if isinstance(h, PrefectConsoleHandler)}
    for handler in handlers:
        handler.addFilter(others)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(others)
