"""Invalid policies are refused whole, and malformed traffic costs only its own flow."""

import random

import pytest
from e2b import Sandbox, SandboxException

from tests.blackbox.wire import listed, refusal
from tests.lab import Handshake, Query, Request, plan
from tests.lab.plan import COM, ECHO, HTTP, HTTPS, ORG
from tests.network.guest import ALL, gateway_pids, only, rules, unseen
from tests.network.probe import RESOLVER, head, question

BAD_DESTINATIONS = [
    "198.51.100.256",
    "198.51.100.0/33",
    "198.51.100.0/",
    "198.51.100",
    "example.com:0",
    "example.com:65536",
    "example.com:90-80",
    "example.com:",
    "example.com:http",
    "https://example.com",
    "example.com/path",
    "exa mple.com",
    "a..example.com",
    "api.*.com",
    "*example.com",
    f"{'a' * 64}.example.com",
    "2001:db8::/129",
]


def rule(headers, name="example.com"):
    return {"rules": rules({name: headers})}


# Each with a part of the message.
BAD_POLICIES = [
    *(({"allowOut": [COM, entry], "denyOut": [ALL]}, entry) for entry in BAD_DESTINATIONS),
    *(({"denyOut": [entry]}, entry) for entry in BAD_DESTINATIONS),
    ({"allowOut": [""]}, "allowOut"),
    ({"allowOut": [7]}, "allowOut"),
    ({"allowOut": COM}, "allowOut"),
    ({"denyOut": [f"{COM}:{port}" for port in range(1, 1026)]}, "denyOut"),
    ({"allowOut": ["example.com"]}, ALL),
    ({"dnsServers": ["example.com"]}, "example.com"),
    ({"dnsServers": [plan.PRIVATE]}, plan.PRIVATE),
    ({"dnsServers": [plan.HOST]}, plan.HOST),
    ({"dnsServers": ["127.0.0.1"]}, "127.0.0.1"),
    ({"egressProxy": {}}, "address"),
    ({"egressProxy": {"address": "proxy.test"}}, "proxy.test"),
    ({"egressProxy": {"address": f"{plan.PRIVATE}:1080"}}, plan.PRIVATE),
    ({"egressProxy": {"address": "127.0.0.1:7"}}, "127.0.0.1"),
    ({"egressProxy": {"address": "proxy.test:1080", "username": "u" * 256}}, "255"),
    (rule({"X-A": "b"}, "not a name"), "not a name"),
    (rule({"Bad Name": "b"}), "Bad Name"),
    (rule({"X-A": "b\r\nX-Smuggled: c"}), "X-A"),
    (rule({"X-A": "b" * 2049}), "X-A"),
    (rule({"Content-Length": "0"}), "Content-Length"),
    (rule({"Host": "neighbour.test"}), "Host"),
]


def test_an_invalid_policy_is_refused_by_its_entry_and_the_old_one_stays(server, create):
    guest = create(network=only(ORG))
    flow, before, wrong = guest.flow(ORG), listed(server), []
    for policy, part in BAD_POLICIES:
        for reply in (
            server.api("PUT", f"{guest.path}/network", policy),
            server.api("POST", "/sandboxes", {"templateID": "base", "network": policy, "timeout": 10}),
        ):
            if reply.status != 400 or part not in refusal(reply)[1]:
                wrong.append(f"{str(policy)[:100]}: {reply.status} {reply.body[:200]}")
    assert not wrong, "\n".join(wrong)
    assert set(listed(server)) <= set(before)
    assert guest.sandbox.get_info().network["allow_out"] == [ORG]
    assert (guest.echo(flow), guest.tcp(COM, ECHO)) == ("ok", "refused")


def test_the_sdk_shows_why(server):
    with pytest.raises(SandboxException, match=r"198\.51\.100\.0/33"):
        Sandbox.create(network={"deny_out": ["198.51.100.0/33"]})
    with pytest.raises(SandboxException, match="no-such-profile"):
        Sandbox.create(metadata={"alcove.egress": "no-such-profile"})


def test_the_longest_list_is_taken(create):
    guest = create(network=only(*(f"{number}.example.com:443" for number in range(1023)), ORG))
    assert guest.reaches("https://1022.example.com") and guest.tcp(ORG, ECHO) == "ok"
    assert guest.dns("1023.example.com") == "REFUSED"


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ("deny: [198.51.100.0/33]", "198.51.100.0/33"),
        ("open: ['a..b']", "a..b"),
        ("profile: missing", "missing"),
        ("templates: {base: missing}", "missing"),
        ("profiles: {ci: {include: [missing]}}", "missing"),
        ("profiles: {ci: {default: perhaps}}", "default"),
        ("profiles: {ci: {alow: []}}", "alow"),
        ("dns_servers: [example.com]", "example.com"),
        ("proxy: ftp://proxy.test:21", "proxy"),
        ("ca_file: /no/such/file", "/no/such/file"),
        ("max_flows: -1", "max_flows"),
    ],
)
def test_invalid_settings_keep_the_server_from_starting(lab, settings, part):
    with pytest.raises(RuntimeError, match="did not start") as failure, lab.server(f"network: {{{settings}}}"):
        pass
    assert part in str(failure.value)


@pytest.fixture
def guest(server, create):
    """After the test, a flow that it opened before must still work, in the same gateway."""
    created = create(network=only("example.com", ORG))
    assert created.lookup("example.com") == [COM]
    flow, gateway = created.flow(ORG), gateway_pids(server)
    yield created
    assert created.echo(flow) == "ok" and created.reaches("https://example.com")
    assert gateway_pids(server) == gateway


def mutations(message, count):
    chance = random.Random(0)
    for _ in range(count):
        changed = bytearray(message)
        for _ in range(chance.randint(1, 4)):
            changed[chance.randrange(min(len(changed), 200))] = chance.choice([0, 1, 0x3F, 0x80, 0xC0, 0xFF])
        yield bytes(changed)


def test_malformed_dns(lab, guest):
    good, other = question("example.com"), question("secret.example.net")
    header = good[:12]
    messages = [
        *(good[:size] for size in range(len(good))),
        header + b"\xc0\x0c\0\1\0\1",  # A name that points at itself.
        header + b"\xff\xff\0\1\0\1",
        header + (b"\x3f" + b"a" * 63) * 5 + good[12:],
        header + b"\x0bexample.com\0\0\1\0\1",  # One label, which holds a dot.
        header + b"\x07example\x0acom\0secret\0\0\1\0\1",
        good[:4] + b"\0\2" + good[6:] + other[12:],  # A second question.
        good[:10] + b"\0\1" + good[12:] + other[12:] + bytes(6),  # A record beside the question.
        good + b"secret",
        good[:4] + b"\xff" * 8 + good[12:],
        *mutations(good, 30),
    ]
    mark = lab.mark()
    guest.datagrams(RESOLVER, 53, *messages)
    for message in messages:
        assert guest.say(RESOLVER, 53, len(message).to_bytes(2) + message) != "silent"
    guest.send(guest.flow(RESOLVER, 53), b"\xff\xff" + good)
    assert guest.dns("example.com", tcp=True) == [COM]
    assert {query.name for query in lab.since(mark, Query)} == {"example.com"}
    assert not any(b"secret" in query.message for query in lab.since(mark, Query))


def test_malformed_tls(lab, guest):
    hello = guest.client_hello("example.com")
    with unseen(lab):
        for message in [
            *(hello[:size] for size in (1, 5, 9, 43, hello.index(b"example.com") + 5)),
            b"\x16\3\1\0\0" * 1000,
            b"\x16\3\1\xff\xff" + bytes(100),
            b"\x16\3\1\0\4\1\xff\xff\xff",
            b"\x17" + hello[1:],
            hello.replace(b"example.com", b"example\0com"),
        ]:
            assert guest.say(COM, HTTPS, message) in ("reset", b"")
    mark = lab.mark()
    for message in mutations(hello, 50):
        assert guest.say(COM, HTTPS, message) != "silent"
    assert {hello.server_name for hello in lab.since(mark, Handshake)} <= {"example.com"}


def test_malformed_http(lab, guest):
    hidden = head("neighbour.test")
    with unseen(lab, Request):
        for message in [
            b"GET\r\n\r\n",
            b"GET / HTTP/9.9\r\nHost: example.com\r\n\r\n",
            b"GET / HTTP/1.1\r\nHost : example.com\r\n\r\n",
            head("example.com\0.neighbour.test"),
            head("example.com", "/", ["X: a\nHost: neighbour.test"]),
            head("example.com", "/", [f"X: {'a' * 100_000}"]),
            head("example.com", "/", ["Content-Length: -1"], "POST"),
            head("example.com", "/", ["Content-Length: 0", f"Content-Length: {len(hidden)}"], "POST") + hidden,
            head("example.com", "/", ["Content-Length: 99", "Transfer-Encoding: chunked"], "POST") + b"0\r\n\r\n",
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        ]:
            reply = guest.say(COM, HTTP, message)
            assert reply in ("reset", b"") or reply.startswith(b"HTTP/1.1 4"), (message[:100], reply)
    mark = lab.mark()
    guest.say(COM, HTTP, head("example.com", "/", ["Transfer-Encoding: chunked"], "POST") + b"zz\r\n" + hidden)
    for message in mutations(head("example.com", "/path", ["Accept: */*"]), 50):
        assert guest.say(COM, HTTP, message) != "silent"
    assert "neighbour.test" not in {request.host for request in lab.since(mark, Request)}
