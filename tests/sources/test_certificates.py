"""Listings and downloads trust the same authorities, shown with a company's own on a loopback hub."""

import ssl

import pytest
import trustme

from tests.project import compressed, jsonl_bytes
from tests.reference import texts
from tests.servers.hub import serving
from tokenloom.errors import UnavailableError
from tokenloom.sources import http

PATH = "hf://datasets/org/web"


@pytest.fixture
def company(tmp_path, monkeypatch):
    """A hub behind HTTPS, and the file of the authority that signed for it, which nothing trusts yet."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "company.pem")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    http._client.cache_clear()
    with serving(tmp_path / "hub", tls) as hub:
        hub.push("org/web", {"a.json.gz": compressed(".gz", jsonl_bytes(["a"]))})
        (hub.folder / "b.txt").write_text("b")
        yield hub, str(tmp_path / "company.pem")
    http._client.cache_clear()


@pytest.mark.parametrize("place", ["system", "certifi", "SSL_CERT_FILE"])
def test_an_authority_is_trusted_by_listings_and_downloads_alike(project, company, monkeypatch, place):
    hub, authority = company
    if place == "system":  # OpenSSL's own locations, moved, since a test may not write there
        paths = ssl.get_default_verify_paths()._replace(cafile=authority, openssl_cafile=authority)
        monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
        monkeypatch.setattr(
            ssl.SSLContext, "set_default_verify_paths", lambda own: own.load_verify_locations(authority)
        )
    elif place == "certifi":
        monkeypatch.setattr("certifi.where", lambda: authority)
    else:
        monkeypatch.setenv(place, authority)
    assert texts(project.dataset(PATH, hub.cdn.url("b.txt")).train) == ["a", "b"]


def test_an_unknown_authority_is_refused_at_once_with_the_way_out(project, company):
    hub, _ = company
    for path in (PATH, hub.cdn.url("b.txt")):
        assert "SSL_CERT_FILE" in project.refusal(UnavailableError, path)
    assert hub.waits == hub.requests == hub.cdn.requests == []


def test_a_missing_file_of_authorities_is_named(project, company, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "absent.pem")
    assert "absent.pem" in project.refusal(UnavailableError, PATH)
