"""Files over HTTP: waits out a 429 or 503, backs off on resets and other 5xx, and resumes where a connection was cut.

The hub's listings come this way too, so that every request has the same timeout, retries and trust.
"""

import io
import itertools
import logging
import os
import re
import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from functools import cache, partial
from typing import Any, Literal, NamedTuple, TypeVar

import certifi
import httpx
import truststore
from tenacity import Retrying, retry_if_exception_type

from tokenloom.errors import UnavailableError
from tokenloom.redaction import redact, redact_log

R = TypeVar("R")

TIMEOUT = 60.0  # seconds of silence
FIRST_WAIT = 0.25  # seconds; doubles each time
# How often each kind of failure is tried: about 8 seconds for the network's, and two minutes for a server's.
_TRIES = {"network": 6, "server": 10, "busy": 6}
_LONGEST_SILENT_WAIT = 15
_LONGEST_OWN_WAIT = 60
_LONGEST_TOLD_WAIT = 900
_BUSY = (429, 503)  # "not now": Common Crawl answers 503 for minutes when it has too many readers
_BUSY_PATIENCE = 600  # seconds: twice the window in which the hub counts requests
_ADVICE = {
    401: "give credentials for it (HF_TOKEN, for the hub)",
    402: "a quota is used up or a payment is due, so check the billing of its owner's account and of yours",
    403: "these credentials may not read it (on the hub, accept the data set's terms)",
}

redact_log("httpx")


class _PassingError(Exception):
    def __init__(self, kind: Literal["busy", "server", "network"], reason: str, told: float = 0) -> None:
        self.kind, self.reason, self.told = kind, reason, told  # `told` is the wait that the server asked for


def patiently(label: str, attempt: Callable[[], R], *, hint: str = "") -> R:
    """The attempt's result, once its passing failures are over. Each kind of failure has its own count."""
    failures: Counter[str] = Counter()

    def next_wait(state: Any) -> float:
        failure, waited = state.outcome.exception(), state.idle_for
        kind = failure.kind
        failures[kind] += 1
        spent = failures[kind] >= _TRIES[kind]
        if failure.told > _LONGEST_TOLD_WAIT or (spent and (kind != "busy" or waited >= _BUSY_PATIENCE)):
            raise UnavailableError(f"cannot fetch {label}: {failure.reason}; try again later")
        first = 1 if kind == "busy" else FIRST_WAIT
        wait: float = max(failure.told, min(first * 2 ** (failures[kind] - 1), _LONGEST_OWN_WAIT))
        if waited <= _LONGEST_SILENT_WAIT < waited + wait:
            logging.getLogger(__name__).warning("waiting for %s, which may take minutes: %s", label, failure.reason)
        return wait

    retrying = Retrying(retry=retry_if_exception_type(_PassingError), wait=next_wait, sleep=time.sleep)
    return retrying(lambda: _explained(label, attempt, hint))


def _explained(label: str, attempt: Callable[[], R], hint: str) -> R:
    """One attempt, whose failure is either passing or final."""
    try:
        return attempt()
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
        raise UnavailableError(f"{label} is not an address that can be fetched ({type(error).__name__})") from None
    except httpx.HTTPStatusError as error:
        status, reason = error.response.status_code, status_of(error.response)
        if status not in (408, 429) and status < 500:
            raise UnavailableError(f"{label} answered {reason}: {_ADVICE.get(status, 'check the address')}") from None
        told = _told_wait(error.response.headers) if status in _BUSY else 0
        raise _PassingError("busy" if status in _BUSY else "server", reason, told) from None
    except httpx.RequestError as error:
        if "CERTIFICATE_VERIFY_FAILED" in (reason := redact(str(error) or type(error).__name__)):
            raise UnavailableError(
                f"cannot trust {label} ({error}): if your company signs its own certificates, "
                "add its authority to the system's, or name its file in SSL_CERT_FILE"
            ) from None
        raise _PassingError("network", reason + hint) from None


def status_of(response: httpx.Response) -> str:
    """Words for an error status, with the reason that the hub gives in a header."""
    said = response.headers.get("x-error-message")
    return f"HTTP {response.status_code}" + (f" ({redact(said)[:300]})" if said else "")


def _told_wait(headers: Mapping[str, str]) -> float:
    # The hub sends RateLimit with every answer. It is a wait only when no request remains.
    if match := re.search(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)", headers.get("ratelimit", "")):
        return float(match[1]) + 1  # the seconds are rounded down
    after = headers.get("retry-after", "0")
    try:
        return float(after) if after[:1].isdigit() else parsedate_to_datetime(after).timestamp() - time.time()
    except ValueError:
        return 0


@cache
def _client() -> httpx.Client:
    # httpx drops the Authorization header when a redirect leaves the host.
    return httpx.Client(follow_redirects=True, verify=_trust(), headers={"accept-encoding": "identity"})


def _trust() -> ssl.SSLContext:
    """The authorities that the environment names, or else both the system's and certifi's."""
    if named := os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        try:
            return httpx.create_ssl_context()
        except OSError as error:
            raise UnavailableError(f"cannot load certificates from {named} ({error}): check SSL_CERT_FILE") from None
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())  # a slim container may have none of its own
    return context


def send(
    method: str, url: str, headers: Mapping[str, str], *, accept: tuple[int, ...] = (), read: bool = False
) -> httpx.Response:
    """One attempt, for `patiently`. Unless its body is `read`, the caller closes the response."""
    response = _client().send(_client().build_request(method, url, headers=headers, timeout=TIMEOUT), stream=not read)
    if not response.is_success and response.status_code not in accept:
        response.close()
        response.raise_for_status()
    return response


class Head(NamedTuple):
    size: int | None
    validator: str | None  # changes whenever the content does
    ranges: bool
    html: bool


def head(url: str) -> Head:
    for attempt in itertools.count():
        response = patiently(redact(url), partial(send, "HEAD", url, {}, accept=(400, 403, 405, 501)))
        if not response.is_success:  # a presigned URL is valid for GET alone
            response.close()
            response = patiently(redact(url), partial(send, "GET", url, {"range": "bytes=0-0"}))
        response.close()
        headers = response.headers
        # A file dated this very second may change again within it, under the same date.
        settled = "etag" in headers or headers.get("last-modified", "") != headers.get("date")
        if settled or attempt:
            break
        time.sleep(1)
    size = headers.get("content-range", headers.get("content-length", "")).rpartition("/")[2]
    return Head(
        int(size) if size.isdigit() else None,
        _validator(headers) if settled else None,
        response.status_code == 206 or headers.get("accept-ranges") == "bytes",
        "text/html" in headers.get("content-type", ""),
    )


def _validator(headers: Mapping[str, str]) -> str | None:
    return headers.get("etag") or headers.get("last-modified")


class HttpFile(io.RawIOBase):
    """A file at an HTTP address.

    `sequential` keeps one response open; otherwise each read asks for exactly its bytes.
    """

    def __init__(
        self, url: str, size: int | None, validator: str | None, headers: Mapping[str, str], *, sequential: bool
    ) -> None:
        self._url, self._size, self._validator, self._headers = url, size, validator, headers
        self._label = redact(url)
        self._sequential = sequential
        self._position = 0
        self._response: httpx.Response | None = None
        self._body: Iterator[bytes] = iter(())
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size or 0)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        if position != self._position:
            self._hang_up()
        self._position = position
        return position

    def close(self) -> None:
        self._hang_up()
        super().close()

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        wanted = len(target) if self._size is None else max(0, min(len(target), self._size - self._position))
        filled = 0
        while filled < wanted:
            # Each chunk has its own tries, so a long download may be cut any number of times.
            self._rest = self._rest or patiently(self._label, partial(self._next_chunk, wanted - filled))
            if not (count := min(wanted - filled, len(self._rest))):
                break
            target[filled : filled + count], self._rest = self._rest[:count], self._rest[count:]
            filled, self._position = filled + count, self._position + count
        if not self._sequential:
            if self._response and self._response.status_code == 206:
                next(self._body, None)  # reading to the end lets the connection be used again
            self._hang_up()
        return filled

    def _next_chunk(self, count: int) -> memoryview:
        try:
            if not self._response:
                self._connect(count)
            chunk = self._rest or memoryview(next(self._body, b""))
            if not chunk and self._size is not None:
                raise httpx.ReadError("the connection ended early")
        except BaseException:
            self._hang_up()
            raise
        return chunk

    def _connect(self, count: int) -> None:
        headers = dict(self._headers)
        if self._position or not self._sequential:
            headers["range"] = f"bytes={self._position}-{'' if self._sequential else self._position + count - 1}"
        self._response = response = send("GET", self._url, headers)
        if self._validator and _validator(response.headers) not in (self._validator, None):
            raise UnavailableError(f"{self._label} changed while it was being read; run the build again")
        self._body = filter(None, response.iter_raw())
        unwanted = self._position if response.status_code != 206 else 0  # the server ignores ranges
        while unwanted:
            if not (chunk := next(self._body, b"")):
                raise httpx.ReadError("the connection ended early")
            self._rest, unwanted = memoryview(chunk)[unwanted:], max(0, unwanted - len(chunk))

    def _hang_up(self) -> None:
        if self._response:
            self._response.close()
        self._response, self._rest = None, memoryview(b"")
