"""Header rules with literal values, for which the gateway opens TLS."""

import asyncio

import pytest
from aiohttp import web

from tests.lab import Request, plan
from tests.lab.plan import COM, HTTPS, NAMELESS
from tests.network.guest import MIB, only, rules, unseen
from tests.network.probe import head

RULES = rules({"api.example.com": {"X-Key": "exact", "Authorization": "Bearer real"}})
API = ("api.example.com", HTTPS, True)


@pytest.fixture(params=["by name", "by address"])
def guest(create, request):
    return create(network=only("*.example.com", rules=RULES) if request.param == "by name" else {"rules": RULES})


def keys(lab, mark):
    return [request.headers.get("x-key") for request in lab.since(mark, Request)]


def test_a_rule_sets_and_replaces_headers(lab, guest):
    mark = lab.mark()
    guest.get("https://api.example.com/a?b=%20", ["authorization: one", "AUTHORIZATION: two", "X-Other: kept"])
    (request,) = lab.since(mark, Request)
    assert (request.secure, request.target) == (True, "/a?b=%20")
    assert request.headers.items() >= {"x-key": "exact", "authorization": "Bearer real", "x-other": "kept"}.items()


def test_an_exact_name_beats_the_longest_wildcard(lab, create):
    names = {"*.example.com": "short", "*.b.example.com": "long", "a.b.example.com": "exact"}
    guest = create(network={"rules": rules({name: {"X-Key": key} for name, key in names.items()})})
    mark = lab.mark()
    for name in ("a.b.example.com", "c.b.example.com", "b.example.com", "x.y.example.com", "example.com"):
        assert guest.reaches(f"https://{name}")
    assert keys(lab, mark) == ["exact", "long", "short", "short", None]


def test_a_rule_grants_no_access(lab, create):
    guest = create(network=only("example.com", rules=RULES))
    assert guest.lookup("example.com") == [COM]
    with unseen(lab):
        assert guest.dns("api.example.com") == "REFUSED"
        assert guest.fetch(COM, HTTPS, "api.example.com", tls="api.example.com") == "reset"


def test_a_header_never_goes_over_plain_http_or_to_another_name(lab, guest):
    mark = lab.mark()
    assert guest.reaches("http://api.example.com") and guest.reaches("https://www.example.com")
    assert guest.fetch(COM, HTTPS, "api.example.com", tls="www.example.com")["host"] == "api.example.com"
    assert keys(lab, mark) == [None, None, None]


def test_only_the_rules_host_is_intercepted(guest):
    def issuer(name):
        return guest.run(f"curl -skv https://{name} 2>&1 | grep issuer:")

    assert "alcove lab" in issuer("www.example.com") and "alcove lab" not in issuer("api.example.com")


@pytest.mark.parametrize("name", ["untrusted.test", "misnamed.test", "expired.test"])
def test_a_host_with_a_bad_certificate_gets_no_request(lab, create, name):
    guest = create(network={"rules": rules({name: {"X-Key": "value"}})})
    with unseen(lab, Request):
        assert guest.get(f"https://{name}") in (502, "reset", "closed")
        guest.run(f"curl -sk https://{name}; curl -sk --resolve {name}:443:{NAMELESS} https://{name}; true")
    assert "certificate" in guest.await_event("egress_failed", name)["message"]


@pytest.mark.parametrize("other", ["www.example.com", "neighbour.test"])
def test_a_host_that_differs_from_the_server_name_is_misdirected(lab, guest, other):
    flow = guest.flow("api.example.com", HTTPS, tls="api.example.com")
    assert guest.ask(flow, "api.example.com")["host"] == "api.example.com"
    with unseen(lab, Request):
        assert guest.ask(flow, other) == 421
        assert guest.fetch(COM, HTTPS, other, tls="api.example.com") == 421
        assert guest.fetch(COM, HTTPS, "api.example.com", tls="api.example.com", target=f"https://{other}/") in (
            400,
            421,
        )


def test_every_request_of_a_connection_gets_the_header(lab, guest):
    flow, mark = guest.flow("api.example.com", HTTPS, tls="api.example.com"), lab.mark()
    for target in ("/1", "/2"):
        assert guest.ask(flow, "api.example.com", target)["target"] == target
    replies = guest.say(
        COM,
        HTTPS,
        head("api.example.com", "/3", method="HEAD") + head("api.example.com", "/4", ["Connection: close"]),
        tls="api.example.com",
    )
    assert replies.count(b"HTTP/1.1 200") == 2
    assert keys(lab, mark) == ["exact"] * 4
    assert len({request.source_port for request in lab.since(mark, Request)[:2]}) == 1


def test_a_changed_rule_reaches_an_open_connection(lab, create):
    guest = create(network={"rules": RULES})
    flow = guest.flow("api.example.com", HTTPS, tls="api.example.com")
    assert guest.ask(flow, "api.example.com")["headers"]["x-key"] == "exact"
    guest.sandbox.update_network({"rules": rules({"api.example.com": {"X-Key": "new"}})})
    mark = lab.mark()
    guest.ask(flow, "api.example.com")
    assert guest.reaches("https://api.example.com")
    assert set(keys(lab, mark)) == {"new"}
    guest.sandbox.update_network({})
    mark = lab.mark()
    guest.ask(flow, "api.example.com")
    assert guest.reaches("https://api.example.com")
    assert set(keys(lab, mark)) == {None}


def test_a_rule_is_its_sandboxs_alone(guest, create):
    assert guest.reaches("https://api.example.com")
    assert "x-key" not in create().get("https://api.example.com")["headers"]


def test_a_rule_applies_on_any_port(guest):
    assert guest.get(f"https://api.example.com:{plan.OTHER_HTTPS}")["headers"]["x-key"] == "exact"


def test_large_bodies_and_websockets_pass(lab, guest):
    mark = lab.mark()
    assert guest.download(*API, 32 * MIB) == "ok"
    assert guest.upload(*API, 32 * MIB, chunked=False) == guest.upload(*API, 8 * MIB, chunked=True) == "ok"
    assert guest.websocket_echo(*API, MIB) == "ok"
    assert keys(lab, mark) == ["exact"] * 4


def test_an_interim_answer_passes(guest):
    options = "-H 'Expect: 100-continue' --expect100-timeout 100 --max-time 20 --data text"
    assert guest.run(f"curl -sS {options} https://api.example.com | jq .size") == "4\n"


def test_a_stream_is_not_held_back(lab, create, monkeypatch):
    async def endless(request):
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await reply.prepare(request)
        await reply.write(b"data: first\n\n")
        await asyncio.Future()

    monkeypatch.setitem(lab.web.sites, "api.example.com", endless)
    guest = create(network={"rules": RULES})
    assert guest.run("head -1 < <(curl -sN --max-time 20 https://api.example.com 2>/dev/null)") == "data: first\n"
