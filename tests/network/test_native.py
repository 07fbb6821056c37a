"""What the native API's policies, profiles and credentials do to real traffic."""

import json
import os
import signal
from contextlib import ExitStack

import pytest

from tests.harness import wait_for
from tests.lab import Request
from tests.lab.plan import COM, ECHO, HTTP, HTTPS, NAMELESS, NET, ORG, OTHER_HTTPS, PRIVATE
from tests.native.client import Client
from tests.native.network_support import PROFILES, injecting, policy, reference, rule, set_policy, with_sdk
from tests.network.guest import GLANCE, MIB, NO_REPLY, Guest, gateway_pids, unseen
from tests.network.secret_backends import Aws
from tests.network.secret_support import HOST, Caller, make_secret

SETTINGS = """
network:
  profile: org
  deny: [forbidden.example.net]
  profiles:
    org: {allow: [example.org]}
    net: {allow: ["*.example.net"], deny: [own.example.net]}
secrets:
  allow_sources: ["env:AGENT_", "file:%s"]
"""
GIT = [{"domain": "git.example.com"}]
VARIABLES = {
    "SPACE_EGRESS_PROFILES": json.dumps({"git": {"default": True, "allow": GIT, "tls_interception_exemptions": GIT}}),
    "AGENT_KEY": "variable",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("keys")


@pytest.fixture(scope="module")
def client(lab, files):
    with lab.server(SETTINGS % files, environment=VARIABLES) as server:
        yield Client(server)


@pytest.fixture
def start(lab, client):
    """Makes a Guest, whose `box` is the same sandbox in the native API."""

    def start_guest(given=None, profiles=None):
        box = stack.enter_context(client.create({PROFILES: profiles} if profiles else None, network_policy=given))
        guest = Guest(client.server, with_sdk(box))
        guest.box = box
        guest.install(lab)
        return guest

    with ExitStack() as stack:
        yield start_guest


def intercepted(guest, name, *options):
    return "alcove lab" not in guest.run(f"curl -skv https://{name} {' '.join(options)} 2>&1 | grep issuer:")


def reached(guest, *names):
    return [name for name in names if guest.reaches(f"https://{name}")]


def test_a_deny_beats_an_allow(lab, start):
    allow = [
        {"wildcard_domain": "*.example.com"},
        {"domain": "example.net"},
        {"cidr": "198.51.100.56/29"},
        {"ip": PRIVATE},
    ]
    guest = start(policy(allow=allow, deny=[{"domain": "admin.example.com"}, {"ip": NET}, {"ip": "198.51.100.61"}]))
    assert guest.reaches("https://a.b.example.com") and guest.reaches("http://www.example.com")
    assert guest.tcp(NAMELESS, ECHO) == guest.udp(NAMELESS, ECHO) == "ok"
    assert [guest.dns(name) for name in ("example.com", "admin.example.com", "example.org")] == ["REFUSED"] * 3
    assert guest.dns("example.net") == []
    with unseen(lab):
        assert [guest.tcp(address, ECHO) for address in ("198.51.100.61", NET, ORG, PRIVATE)] == ["refused"] * 4


def test_a_domain_must_be_proved(lab, start):
    guest = start(policy(allow=[{"domain": "example.com"}, {"domain": "example.org"}]))
    assert guest.lookup("example.com") == [COM]
    with unseen(lab):
        assert guest.tcp(COM, ECHO) == "reset" and guest.udp(COM, ECHO, GLANCE) in NO_REPLY
        for name in (COM, "neighbour.test", "example.org"):
            assert guest.fetch(COM, HTTPS, name, tls=name) == "reset"
        assert guest.fetch(COM, HTTP, "neighbour.test") == 403


def test_a_default_of_allow_replaces_the_templates_profile(start):
    guest = start(policy("allow", deny=[{"wildcard_domain": "*.example.com"}, {"ip": ORG}]))
    names = ("example.com", "a.example.com", "example.org", "example.net", "forbidden.example.net")
    assert reached(guest, *names) == ["example.com", "example.net"]
    assert (guest.tcp(COM, ECHO), guest.tcp(ORG, ECHO), guest.tcp(PRIVATE, ECHO)) == ("ok", "refused", "refused")


def test_port_rules(start):
    allow = [{"domain": "example.com", "ports": [HTTPS]}, {"ip": NAMELESS, "ports": [ECHO, "8000-8999"]}]
    guest = start(policy(allow=allow, deny=[{"cidr": "0.0.0.0/0", "ports": [OTHER_HTTPS]}]))
    assert guest.reaches("https://example.com") and guest.get("http://example.com") == "refused"
    assert guest.udp(NAMELESS, ECHO) == "ok" and guest.reaches(f"http://{NAMELESS}:8080")
    assert guest.tcp(NAMELESS, HTTP) == guest.tcp(NAMELESS, OTHER_HTTPS) == "refused"


def test_interception_spares_what_is_exempt(lab, start):
    exempt = [{"domain": "pinned.example.com"}, {"ip": ORG}, {"ip": NET}]
    guest = start(policy("allow", deny=[{"ip": NET}], tls_interception="on", tls_interception_exemptions=exempt))
    assert intercepted(guest, "pinned.example.com", f"--resolve pinned.example.com:443:{COM}")
    names = ("example.com", "pinned.example.com", "example.org", "git.example.com")
    assert [intercepted(guest, name) for name in names] == [True, False, False, False]
    assert reached(guest, *names, "example.net") == list(names)
    assert guest.websocket_echo("example.com", HTTPS, True, MIB) == guest.tcp(COM, ECHO) == "ok"
    with unseen(lab, Request):
        assert guest.get("https://untrusted.test") == 502


def test_a_patch_cuts_what_it_refuses_or_must_intercept(start):
    guest = start(policy("allow"))
    kept, denied, secure = guest.flow(COM), guest.flow(ORG), guest.flow(COM, HTTPS, tls="example.com")
    assert guest.echo(kept) == guest.echo(denied) == "ok" and guest.ask(secure, "example.com")["host"] == "example.com"
    set_policy(guest.box, policy("allow", deny=[{"ip": ORG}], tls_interception="on"))
    assert (guest.echo(kept), guest.echo(denied)) == ("ok", "reset")
    assert guest.ask(secure, "example.com") in ("reset", "closed") and intercepted(guest, "example.com")
    guest.box.patch(network_policy={"mode": "inherit_template_default"})
    assert guest.echo(kept) == "reset" and reached(guest, "example.com", "example.org") == ["example.org"]


def test_profiles_only_add_and_last_for_life(start):
    names = ("example.org", "git.example.com", "a.example.net", "own.example.net", "forbidden.example.net")
    assert reached(start(), *names) == ["example.org", "git.example.com"]
    guest = start(profiles="+net -org -git")
    assert reached(guest, *names) == ["a.example.net"]
    set_policy(guest.box, policy(deny=[{"domain": "b.example.net"}]))
    assert reached(guest, *names, "b.example.net") == ["a.example.net"]
    set_policy(guest.box, policy("allow"))
    assert reached(guest, *names) == list(names[:4])
    guest.box.patch(network_policy={"mode": "inherit_template_default"})
    assert reached(guest, *names) == ["a.example.net"]
    guest.sandbox.update_network({})
    assert reached(guest, *names) == ["a.example.net"]


def test_a_rule_matches_host_port_method_and_path(lab, client, start):
    narrow, wide = reference(client, value="narrow"), reference(client, value="Bearer wide")
    rules = [
        rule({"Key": narrow}, ["POST", "HEAD"], path_prefix="/v1"),
        rule({"key": wide, "authorization": wide}, ["POST"]),
        rule({"key": narrow}, port=OTHER_HTTPS),
        rule({"key": narrow}, exact_host="git.example.com"),
    ]
    caller = Caller(lab, client.server, start(injecting(*rules)).sandbox)
    first = caller.send(f"https://{HOST}/v1/x?a=%2f", "-d", "body", "-H", "KEY: mine")
    assert (first.headers["key"], first.headers["authorization"], first.body) == ("narrow", "Bearer wide", b"body")
    for path in ("/v10", "/v1/../admin", "/v1/%2e%2e/admin", "/v1//x"):
        assert caller.key(f"https://{HOST}{path}", "--path-as-is", "-d", "") == "Bearer wide"
    assert [caller.key(f"https://{HOST}/v1", *how) for how in (["-I"], [], ["-X", "PUT"])] == ["narrow", None, None]
    assert caller.key(f"https://{HOST}:{OTHER_HTTPS}/") == "narrow"
    for url in (f"http://{HOST}/", "https://www.example.com/", "https://git.example.com/"):
        assert caller.key(url) is caller.key(url, "-d", "") is None


def test_a_rule_grants_no_access(lab, client, start):
    guest = start(injecting(rule({"key": reference(client, value="value")}), default="deny"))
    with unseen(lab):
        assert guest.get(f"https://{HOST}") == "unresolved"


def test_every_provider_and_scope(lab, client, start, files):
    guest = start()
    caller = Caller(lab, client.server, guest.sandbox)

    def use(id):
        set_policy(guest.box, injecting(rule({"key": id})))
        return caller.key()

    assert use(reference(client, "env", variable="AGENT_KEY")) == "variable"
    assert use(reference(client, "file", path=f"{files}/key")) == 403
    (files / "key").write_text("file\n")
    assert caller.key() == "file"
    assert use(reference(client, value="x", scope={"hosts": ["example.org"]})) == 403
    assert use(reference(client, value="x", scope={"expires_at": "2001-01-01T00:00:00Z"})) == 403
    assert (use(reference(client, value="x", scope={"hosts": [HOST], "rate_per_minute": 1})), caller.key()) == (
        "x",
        429,
    )

    secret = make_secret(client.server, "first", randomized=True)
    assert use(secret.secret_id) == "first"
    client.server.api("POST", f"/secrets/{secret.secret_id}", {"value": "second"})
    assert caller.key() == "second"
    client.server.api("DELETE", f"/secrets/{secret.secret_id}")
    client.server.api("POST", "/secrets", {"name": secret.name, "value": "another"})
    assert caller.key() == 403


def test_aws(lab, tmp_path):
    with Aws(tmp_path) as aws:
        arn = aws.client().create_secret(Name="agents/crm", SecretString='{"token": "inner"}')["ARN"]
        settings = {"aws": aws.settings, "allow_sources": [f"aws:{arn.partition('crm')[0]}"]}
        with lab.server(f"secrets: {json.dumps(settings)}") as server:
            client = Client(server)
            whole, part = (reference(client, "aws_secrets_manager", secret_arn=arn, field=f) for f in (None, "token"))
            with client.create(network_policy=injecting(rule({"whole": whole, "part": part}))) as box:
                headers = Caller(lab, server, with_sdk(box)).send().headers
                assert (headers["whole"], headers["part"]) == ('{"token": "inner"}', "inner")


def test_stats_count_flows_and_bytes(start):
    guest = start(policy("allow", deny=[{"ip": ORG}], tls_interception="on"))
    flows = guest.flow(COM), guest.flow(COM, udp=True)
    assert guest.bulk_echo(COM, ECHO, MIB) == "ok" and guest.tcp(ORG, ECHO) == "refused"
    assert guest.send(flows[1], b"x" * 100) == "sent" and guest.receive(flows[1], 100) == b"x" * 100
    stats = wait_for(lambda: (found := guest.box.get("/stats"))["tcp_active_connections"] == 1 and found, "one flow")
    expected = {"tcp_total_connections": 2, "tcp_denied_connections": 1, "udp_active_mappings": 1}
    assert stats.items() >= (expected | {"bytes_forwarded": 2 * MIB + 200}).items()

    assert guest.download("example.com", HTTPS, True, 4 * MIB) == "ok"
    stats = guest.box.get("/stats")
    assert [stats[key] // MIB for key in ("network_tx_bytes", "network_rx_bytes", "bytes_forwarded")] == [1, 5, 6]


def test_stats_do_not_wait_for_a_stuck_gateway(client, start):
    guest = start(policy("allow"))
    flow, [gateway] = guest.flow(COM), gateway_pids(client.server)
    os.kill(gateway, signal.SIGSTOP)
    try:
        stats = guest.box.get("/stats")
    finally:
        os.kill(gateway, signal.SIGCONT)
    assert not stats["net_gateway_reachable"] and stats["network_tx_bytes"] > 0
    assert guest.echo(flow) == "ok" and guest.box.get("/stats")["net_gateway_reachable"]
