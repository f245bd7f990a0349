"""The password's file, who is told the password, and what a flow's parameters show. No server starts here."""

import shutil
import tempfile

import pytest

from tokenloom.errors import TokenloomError
from tokenloom.service.passwords import FOLDER_PREFIX, kept_password, login_for, offered, password_file

URL = "http://127.0.0.1:4321/api"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (folder := tmp_path / "home").mkdir()
    return folder


def test_a_password_is_made_once_and_only_its_user_can_read_it(home):
    first = kept_password(home)
    assert kept_password(home) == first and len(first) > 32
    assert password_file(home).stat().st_mode & 0o777 == 0o600
    password_file(home).unlink()
    assert kept_password(home) != first


@pytest.mark.parametrize(("text", "mode"), [("admin:seen", 0o644), ("\n", 0o600), ("admin:pässword", 0o600)])
def test_a_password_that_would_not_protect_or_not_work_is_refused(home, text, mode):
    password_file(home).write_text(text)
    password_file(home).chmod(mode)
    with pytest.raises(TokenloomError, match=r"tokenloom-serve\.password .* delete it"):
        kept_password(home)


def test_only_the_address_of_a_running_serve_is_sent_its_password(home):
    with offered("admin:secret", 4321, home):
        assert login_for(URL, home) == login_for("http://localhost:4321/api/", home) == (URL, "admin:secret")
        for other in (
            "http://127.0.0.1:4322/api",
            "http://example.com:4321/api",
            "http://127.0.0.1:4321@example.com/api",
        ):
            assert login_for(other, home) is None
        left_by_a_kill = shutil.copytree(home, home.with_name("killed"))
    assert login_for(URL, home) is None and login_for(URL, left_by_a_kill) is None


def test_a_shell_with_another_prefect_home_finds_the_password_too(home):
    (folder := home.with_name(f"{FOLDER_PREFIX}1")).mkdir()
    with offered("admin:secret", 4321, folder):
        assert login_for(URL, home) == (URL, "admin:secret")


def test_a_flow_with_other_options_still_keeps_credentials_out_of_its_parameters():
    from tokenloom import flows

    changed = flows.build.with_options(name="mine").with_options(retries=2)
    given = {"store": "s3://key:secret@corpora", "overrides": ["sources.web.path=https://a.example/b?sig=secret"]}
    shown = {"store": "s3://corpora", "overrides": ["sources.web.path=https://a.example/b?sig=***"]}
    assert (changed.name, changed.retries, changed.serialize_parameters(given)) == ("mine", 2, shown)
