"""A loopback file server with ranges and ETags, which logs each request and can be told to misbehave."""

import re
import socket
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit


@dataclass
class Request:
    method: str
    name: str
    headers: dict
    status: int = 0
    sent: int = 0  # bytes of the body that the client's socket took


@dataclass
class Fault:
    """Answer with `status` and `body`, hang up after `cut_after` bytes of the real answer, or `stall`."""

    name: str
    status: int | None = None
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_after: int | None = None
    stall: bool = False  # say nothing until the client hangs up
    times: float = float("inf")
    methods: tuple = ("GET", "HEAD")


class FileServer:
    """`tls` is a server's SSL context, for HTTPS."""

    def __init__(self, folder, tls=None):
        self.folder = Path(folder)
        self.requests = []
        self.faults = []
        self.ranges = True
        self.etags = True
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self._scheme = "https" if tls else "http"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def url(self, name=""):
        return f"{self._scheme}://127.0.0.1:{self._server.server_port}/{quote(name)}"

    def fail(self, name, **how):
        self.faults.append(Fault(name, **how))

    def bytes_served(self, name=None):
        return sum(request.sent for request in self.requests if name in (None, request.name))

    def take_fault(self, request):
        with self._lock:
            for fault in self.faults:
                if fault.name == request.name and request.method in fault.methods and fault.times > 0:
                    fault.times -= 1
                    return fault
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A small buffer keeps `sent` close to what a client that hangs up early has really read.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 17)
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def do_GET(self):
        owner = self.server.owner
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, unquote(urlsplit(self.path).path).lstrip("/"), headers)
        owner.requests.append(request)
        fault = owner.take_fault(request)
        if fault and fault.stall:
            self.rfile.read()
            self.close_connection = True
            return
        answer = (fault.status, fault.headers, fault.body) if fault and fault.status else self._file(owner, request)
        request.status, headers, body = answer
        self.send_response(request.status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        if fault and fault.cut_after is not None:
            body, self.close_connection = body[: fault.cut_after], True
        for start in range(0, len(body), 1 << 16):
            chunk = body[start : start + (1 << 16)]
            request.sent += len(chunk)
            self.wfile.write(chunk)

    do_HEAD = do_GET

    def _file(self, owner, request):
        path = (owner.folder / request.name).resolve()
        if not path.is_file() or not path.is_relative_to(owner.folder.resolve()):
            return 404, {"Content-Type": "text/html"}, b"<!DOCTYPE html><html><body>Not found</body></html>"
        data = path.read_bytes()
        etag = f'"{sha256(data).hexdigest()[:32]}"'
        headers = {"Content-Type": "application/octet-stream"}
        headers |= {"ETag": etag} if owner.etags else {}
        headers |= {"Accept-Ranges": "bytes"} if owner.ranges else {}
        if request.headers.get("if-match", etag) != etag:
            return 412, headers, b""
        if request.headers.get("if-none-match") == etag:
            return 304, headers, b""
        span = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("range", ""))
        if not span or not owner.ranges or request.headers.get("if-range", etag) != etag:
            return 200, headers, data
        start = int(span[1]) if span[1] else max(len(data) - int(span[2]), 0)
        end = min(int(span[2]) + 1, len(data)) if span[1] and span[2] else len(data)
        if start >= end:
            return 416, headers | {"Content-Range": f"bytes */{len(data)}"}, b""
        return 206, headers | {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}, data[start:end]

    def log_message(self, *_):
        pass
