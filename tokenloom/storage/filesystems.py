"""fsspec's file systems as stores and sources need them: listings that are whole, and errors that can be told apart."""

import errno
import os
from http import HTTPStatus
from typing import Any, Literal

S3 = ("s3://", "s3a://")
Fault = Literal["full", "denied", "malformed", "passing"]


def connect(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    if not url.startswith(S3):
        system, path = fsspec.url_to_fs(url, use_listings_cache=False)
        return system, path
    # s3fs nests two loops of retries around botocore's, which makes 125 tries and minutes of silence.
    tries = {"retries": {"mode": "standard", "total_max_attempts": 4}} if "AWS_MAX_ATTEMPTS" not in os.environ else {}
    config = tries | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    system, path = fsspec.url_to_fs(url, use_listings_cache=False, config_kwargs=config)
    system.retries = 1
    if system.loop and not system.loop.get_exception_handler():
        system.loop.set_exception_handler(_unless_cut)
    return system, path


def _unless_cut(loop: Any, context: dict[str, Any]) -> None:
    """A cut upload fails its request, which is reported. aiohttp would also print a traceback for it."""
    if not isinstance(context.get("exception"), ConnectionError):
        loop.default_exception_handler(context)


def lists_whole(system: Any) -> bool:
    """Whether its `find` is its own. fsspec's passes over a folder that it cannot list, whatever `on_error` says."""
    find = system._find if system.async_impl else system.find
    return find.__module__ not in ("fsspec.spec", "fsspec.asyn")


def files_below(system: Any, folder: str, depth: int | None = None) -> dict[str, dict[str, Any]]:
    """Every file below a folder, or an error. A folder that does not exist has none."""

    def listing() -> list[dict[str, Any]]:
        if lists_whole(system):
            return [info | {"name": name} for name, info in system.find(folder, depth, detail=True).items()]
        return list(system.ls(folder, detail=True))

    try:
        listed = listing()
    except FileNotFoundError:
        # Another process may have made it just now. If not, this raises again.
        listed = listing() if system.isdir(folder) else []
    found = {}
    for info in listed:
        name = info["name"]
        if info["type"] == "file" and not name.endswith("/"):
            found[name] = info
        elif info["type"] == "directory" and name.rstrip("/") != folder.rstrip("/") and depth != 1:
            found |= files_below(system, name, depth and depth - 1)
    return found


def kind_of(error: Exception) -> Fault:
    """Each backend has errors of its own. One that is not known may pass."""
    name, response = type(error).__name__, getattr(error.__cause__ or error, "response", None)
    response = response if isinstance(response, dict) else {}
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") or getattr(error, "code", None)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or status == HTTPStatus.INSUFFICIENT_STORAGE:
        return "full"
    if str(response.get("Error", {}).get("Code")).endswith("QuotaExceeded"):  # S3 has no code for a full bucket
        return "full"
    if isinstance(error, PermissionError) or "Credential" in name or name == "ProfileNotFound":
        return "denied"
    # gcsfs raises a plain OSError for 403.
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or str(error).startswith("Forbidden"):
        return "denied"
    return "malformed" if name == "ParamValidationError" else "passing"
