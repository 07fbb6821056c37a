"""Pulls by public names, which only the lab may answer. The rest is in tests/templates."""

import pytest
from aiohttp import web
from e2b import Template

from tests.lab import Query, Request, plan
from tests.templates.building import build
from tests.templates.oci import tiny
from tests.templates.pulling import allowing, failure, pull, run_in, version_of

HUB = "registry-1.docker.io"


@pytest.fixture
def hub(lab, monkeypatch):
    monkeypatch.setitem(lab.dns.records, HUB, [plan.COM])
    monkeypatch.setitem(lab.web.sites, HUB, pages := {})
    return pages


def test_the_default_image_falls_back_to_base(lab, server):
    mark = lab.mark()
    for template in (Template().from_base_image(), Template().from_image("docker.io/e2bdev/base:latest")):
        built = build(template)
        assert any("Using the built-in template 'base'" in line and HUB in line for line in built.log)
        assert run_in(server, built, "python3 -c 'print(6 * 7)'") == "42"
    assert [query.name for query in lab.since(mark, Query) if query.type == "A"] == [HUB, HUB]
    assert "Could not resolve" in failure(server, "e2bdev/base-not")


def test_short_names_are_docker_hubs(server, hub):
    hub |= tiny("official").pages("library/tiny") | tiny("theirs").pages("e2bdev/base")
    assert version_of(server, "tiny") == "official"
    assert version_of(server, "index.docker.io/e2bdev/base") == "theirs"


def test_a_mirror_stands_in_for_docker_hub(lab, hub, monkeypatch):
    monkeypatch.setitem(lab.web.sites, "private.test", tiny("mirrored").pages("e2bdev/base"))
    with lab.server(allowing(registries={"docker.io": {"mirrors": ["https://private.test"]}})) as server:
        mark = lab.mark()
        assert run_in(server, pull(server, "e2bdev/base"), "cat /version") == "mirrored"
        assert {request.host for request in lab.since(mark, Request)} == {"private.test"}


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("https://private.test/", "has a private address"),
        (f"https://{plan.HOST}:{plan.ECHO}/", "has a private address"),
        (f"https://[::ffff:{plan.PRIVATE}]/", "has a private address"),
        ("http://example.org/", "is plain HTTP"),
        ("https://untrusted.test/", "certificate"),
        ("https://misnamed.test/", "certificate"),
    ],
)
def test_a_registry_cannot_lead_the_server_astray(lab, server, monkeypatch, url, words):
    async def redirect(_):
        return web.Response(status=307, headers={"Location": url})

    monkeypatch.setitem(lab.web.sites, "registry.example.com", redirect)
    mark = lab.mark()
    assert words in failure(server, "registry.example.com/app")
    assert {request.host for request in lab.since(mark, Request)} == {"registry.example.com"}
