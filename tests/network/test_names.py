"""A connection that only a name allows must prove that name."""

import socket

import pytest

from tests.lab import Handshake, Request, plan
from tests.lab.plan import COM, HTTP, HTTPS, NAMELESS, ORG
from tests.network.guest import only, unseen
from tests.network.probe import head

FORBIDDEN = b"HTTP/1.1 403"


@pytest.fixture
def guest(create):
    """It may use example.com, and has looked that up. neighbour.test has the same address."""
    created = create(network=only("example.com", "alias.test", "*.example.org"))
    assert created.lookup("example.com") == [COM]
    return created


def hosts(lab, mark):
    return [request.host for request in lab.since(mark, Request)]


def test_curl_works_by_name(guest):
    for url in ("http://example.com", "https://example.com", "https://example.com:8443", "https://a.b.example.org"):
        assert guest.run(f"curl -sS --cacert /lab/ca.pem {url} | jq -r .source") == f"{plan.HOST}\n"


def test_an_allowed_name_does_not_open_another_address(lab, guest):
    with unseen(lab):
        assert guest.fetch(NAMELESS, HTTP, "example.com") == "refused"
        assert guest.fetch(NAMELESS, HTTPS, "example.com", tls="example.com") == "refused"


def test_a_name_is_proved_only_for_the_address_that_it_had(lab, guest):
    assert guest.lookup("www.example.org") == [ORG]
    with unseen(lab):
        assert guest.fetch(ORG, HTTP, "example.com") == 403
        assert guest.fetch(ORG, HTTPS, "example.com", tls="example.com") == "reset"
        assert guest.fetch(ORG, HTTPS, "other.example.org", tls="other.example.org") == "reset"


def test_the_hosts_file_proves_nothing(lab, create):
    guest = create(network=only("example.com"))
    guest.run(f"echo {NAMELESS} example.com >>/etc/hosts")
    with unseen(lab):
        assert [guest.get(f"{scheme}://example.com") for scheme in ("http", "https")] == ["refused", "refused"]


def test_another_sandboxs_lookup_proves_nothing(lab, create, guest):
    other = create(network=only("example.com"))
    with unseen(lab):
        assert other.fetch(COM, HTTPS, "example.com", tls="example.com") == "refused"


def test_a_lookup_outlasts_its_ttl_and_later_answers(lab, guest, monkeypatch):
    monkeypatch.setitem(lab.dns.records, "example.com", [NAMELESS])
    assert guest.lookup("example.com") == [NAMELESS]
    for address in (COM, NAMELESS):
        assert guest.fetch(address, HTTPS, "example.com", tls="example.com")["host"] == "example.com"


def test_an_alias_proves_the_name_that_was_asked_for(create):
    guest = create(network=only("alias.test"))
    assert guest.get("https://alias.test")["host"] == "alias.test"
    assert guest.fetch(ORG, HTTPS, "www.example.org", tls="www.example.org") == "reset"


def test_names_ignore_case_and_a_final_dot(create):
    guest = create(network=only("Example.COM"))
    assert guest.dns("eXaMpLe.cOm") == [COM]
    for host in ("EXAMPLE.com", "example.com.", "example.com:80"):
        assert guest.fetch(COM, HTTP, host)["headers"]["host"] == host
    assert guest.fetch(COM, HTTPS, "example.com", tls="EXAMPLE.com")["host"] == "example.com"


@pytest.mark.parametrize("name", ["notexample.com", "example.com.test", "example.org", "wwwexample.org", "com"])
def test_a_similar_name_is_another_name(lab, guest, name):
    with unseen(lab):
        assert guest.dns(name) == "REFUSED"
        assert guest.fetch(COM, HTTP, name) == 403


def test_what_names_no_host_proves_nothing(lab, guest):
    with unseen(lab):
        assert guest.fetch(COM, HTTPS, "example.com", tls=COM) == "reset"
        assert guest.fetch(COM, HTTP, COM) == 403
        assert guest.say(COM, HTTP, b"GET / HTTP/1.0\r\n\r\n").startswith(FORBIDDEN)
        assert guest.say(COM, plan.BANNER, b"SSH-2.0-client\r\n") == "reset"


@pytest.mark.parametrize("policy", [only("example.com"), {"deny_out": ["neighbour.test"]}], ids=["allow", "deny"])
def test_every_request_of_a_connection_is_judged(lab, create, policy):
    guest = create(network=policy)
    flow, mark = guest.flow("example.com", HTTP), lab.mark()
    for target in ("/1", "/2"):
        assert guest.ask(flow, "example.com", target)["target"] == target
    assert guest.ask(flow, "neighbour.test") == 403
    assert hosts(lab, mark) == ["example.com", "example.com"]


def test_a_pipelined_request_is_judged(lab, guest):
    mark = lab.mark()
    guest.say(COM, HTTP, head("example.com") + head("neighbour.test"))
    assert "neighbour.test" not in hosts(lab, mark)


def test_a_request_after_an_upgrade_that_was_declined_is_judged(lab, guest):
    flow, mark = guest.flow(COM, HTTP), lab.mark()
    assert guest.ask(flow, "example.com", "/", ["Connection: Upgrade", "Upgrade: websocket"])["host"] == "example.com"
    assert guest.ask(flow, "neighbour.test") in (403, "reset", "closed")
    assert hosts(lab, mark) == ["example.com"]


def test_a_body_that_looks_like_a_request_is_a_body(guest):
    body, flow = head("neighbour.test"), guest.flow(COM, HTTP)
    guest.send(flow, head("example.com", "/", [f"Content-Length: {len(body)}"], "POST") + body)
    assert guest.reply(flow)["size"] == len(body)


AMBIGUOUS = {
    "absolute target of the same host": head("example.com", "http://example.com/"),
    "absolute target": head("example.com", "http://neighbour.test/"),
    "absolute target with a user": head("example.com", "http://example.com@neighbour.test/"),
    "absolute target and another Host": head("neighbour.test", "http://example.com/"),
    "two hosts": head("example.com", "/", ["Host: neighbour.test"]),
    "two hosts, reversed": head("neighbour.test", "/", ["Host: example.com"]),
    "folded host": head("example.com", "/", [" neighbour.test"]),
    "host with a user": head("example.com:80@neighbour.test"),
    "tunnel": head("example.com", "neighbour.test:80", method="CONNECT"),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_a_request_that_could_name_a_second_host_is_refused(lab, guest, case):
    with unseen(lab, Request):
        reply = guest.say(COM, HTTP, AMBIGUOUS[case])
    assert reply == "reset" or reply.startswith((b"HTTP/1.1 400", FORBIDDEN))


def test_a_proof_may_come_in_pieces(guest):
    flow, request = guest.flow(COM, HTTP), head("example.com")
    for piece in (request[:1], request[1:3], request[3:25], request[25:-1], request[-1:]):
        guest.send(flow, piece)
    assert guest.reply(flow)["host"] == "example.com"


@pytest.mark.parametrize(("name", "passes"), [("example.com", True), ("neighbour.test", False)])
@pytest.mark.parametrize("policy", [only("example.com"), {"deny_out": ["neighbour.test"]}], ids=["allow", "deny"])
def test_a_hello_is_read_across_records_and_segments(lab, create, policy, name, passes):
    guest = create(network=policy)
    hello = guest.client_hello(name)
    cut = hello.index(name.encode()) + 4
    records = b"".join(hello[:3] + len(part).to_bytes(2) + part for part in (hello[5:cut], hello[cut:]))
    flow, mark = guest.flow("example.com", HTTPS), lab.mark()
    for piece in (records[:2], records[2:cut], records[cut:]):
        guest.send(flow, piece)
    assert guest.receive(flow) == (b"\x16" if passes else "reset")
    assert [hello.server_name for hello in lab.since(mark, Handshake)] == [name] * passes


def test_a_denied_name_is_refused_on_any_address(lab, create):
    guest = create(network={"deny_out": ["example.com"]})
    with unseen(lab, Request | Handshake):
        assert guest.fetch(NAMELESS, plan.OTHER_HTTP, "example.com") == 403
        assert guest.fetch(NAMELESS, plan.OTHER_HTTPS, "example.com", tls="example.com") == "reset"


def test_the_gateway_does_not_look_inside_tls(guest):
    assert guest.fetch(COM, HTTPS, "neighbour.test", tls="example.com")["host"] == "neighbour.test"
    assert "alcove lab" in guest.run("curl -sv --cacert /lab/ca.pem https://example.com 2>&1 | grep issuer:")


def test_a_client_that_ends_its_side_still_gets_the_reply(lab, guest):
    with lab.internet.entered():
        listener = socket.create_server((COM, 8200))
    request = r"printf 'GET / HTTP/1.1\r\nHost: example.com\r\n\r\n'"
    client = guest.sandbox.commands.run(f"{request} | socat -t 30 - TCP:example.com:8200", background=True)
    with listener, listener.accept()[0] as connection, connection.makefile("rb") as until_the_end:
        assert until_the_end.read().startswith(b"GET / ")
        connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    assert client.wait().stdout.startswith("HTTP/1.1 204")


def test_only_the_latest_names_of_an_address_are_remembered(create):
    guest = create(network=only("*.example.com"))
    guest.run("for n in $(seq 0 64); do getent ahostsv4 n$n.example.com; done")
    assert guest.fetch(COM, HTTP, "n1.example.com")["host"] == "n1.example.com"
    assert guest.fetch(COM, HTTP, "n0.example.com") == 403
