"""Keeps credentials out of manifests, logs and flow parameters."""

import logging
import os
import re
from typing import Any

# `::` chains one fsspec URL to the next, and each may have credentials of its own.
_URL = re.compile(r"\b([a-z][a-z0-9+]{0,15})://((?:(?!::[a-z0-9+]{1,16}://)\S)+)", re.IGNORECASE)
# A password may hold a slash, as AWS secrets do. Digits after the colon are a port.
_USER = re.compile(r"^(?:[^/]*@|[^/:\[]*:(?!\d+/)[^@?]*@)")


def redact(text: str) -> str:
    """`text` with each URL's user and password removed, and HF_TOKEN and the values of HTTP queries masked."""
    if len(token := os.environ.get("HF_TOKEN", "").strip()) >= 16:  # a placeholder could be any word
        text = text.replace(token, "***")
    return _URL.sub(_redact_url, text)


def redact_all(value: Any) -> Any:
    """A JSON value with every string in it redacted."""
    if isinstance(value, dict):
        return {key: redact_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_all(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def redact_log(*loggers: str) -> None:
    """Redact what these loggers of other libraries write."""
    for name in loggers:
        logging.getLogger(name).addFilter(_redact_record)


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


def _redact_url(match: re.Match[str]) -> str:
    scheme, rest = match.groups()
    if scheme == "tokenloom":  # in name@v3 the name is no user, but a URL that was put there by mistake may have one
        return f"{scheme}://{redact(rest)}"
    rest = _USER.sub("", rest)
    if scheme.lower() in ("http", "https") and "?" in rest:
        place, query = rest.split("?", 1)
        masked = (f"{part.split('=')[0]}=***" if "=" in part else "***" for part in query.split("&"))
        rest = f"{place}?{'&'.join(masked)}"
    return f"{scheme}://{rest}"
