"""The password of `tokenloom serve`, and how its user's other commands come by it.

While `serve` runs it holds a lock on a note that names its port. A command sends the password only to a port with such
a note, so never to another server, nor to a stranger who takes the port once `serve` has ended.
"""

import fcntl
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenloom.errors import TokenloomError

FOLDER_PREFIX = "tokenloom-serve-"  # of the temporary folder of each `serve`
_LOOPBACK_API = re.compile(r"http://(?:127\.0\.0\.1|localhost):(\d+)/api/?")


def new_password() -> str:
    """A random password, in the form that Prefect's login page asks for."""
    return f"admin:{secrets.token_urlsafe(24)}"


def password_file(home: Path) -> Path:
    return home / "tokenloom-serve.password"


def kept_password(home: Path) -> str:
    """The password in Prefect's home, which is made if there is none."""
    path = password_file(home)
    if not path.exists():
        _write_private(path, new_password())
    way_out = "delete it, and serve makes a new password"
    if not _is_private(path.stat()):
        raise TokenloomError(f"{path} is open to other users: {way_out}")
    password = path.read_text(errors="replace").strip()
    if not re.fullmatch("[!-~]+", password):  # Prefect's server compares only ASCII
        raise TokenloomError(f"{path} should hold one password, in ASCII and with no spaces: {way_out}")
    return password


@contextmanager
def offered(password: str, port: int, folder: Path) -> Iterator[None]:
    """Leave the note in Prefect's home or in `serve`'s temporary folder."""
    note = folder / _note_name(port)
    _write_private(note, password)
    with note.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        try:
            yield
        finally:
            note.unlink(missing_ok=True)


def login_for(url: str, home: Path) -> tuple[str, str] | None:
    """The API's exact address and its password, if this user's `serve` is running at `url`."""
    if not (match := _LOOPBACK_API.fullmatch(url)):
        return None
    port = int(match[1])
    # A shell may share only one of PREFECT_HOME and TMPDIR with `serve`.
    for folder in (home, *Path(tempfile.gettempdir()).glob(f"{FOLDER_PREFIX}*")):
        if password := _held_note(folder / _note_name(port)):
            return f"http://127.0.0.1:{port}/api", password  # localhost may also be ::1, where `serve` is not
    return None


def _note_name(port: int) -> str:
    return f"tokenloom-serve.{os.uname().nodename}.{port}"  # machines may share a home


def _held_note(path: Path) -> str | None:
    # Without waiting, since another user's file of this name could be a pipe.
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)) as note:
        if _is_private(os.fstat(note.fileno())):
            try:
                fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return note.read().strip()
    return None


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _write_private(path: Path, text: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:  # only its user can read one
        draft.write(text + "\n")
    os.replace(draft.name, path)
