"""The operator's proxy, a sandbox's own, and both."""

import ipaddress
import os
import signal

import pytest
import trustme
from e2b import SandboxException

from tests.harness import wait_for
from tests.lab import Contact, Handshake, Query, Request, Tunnel, plan
from tests.lab.plan import COM, ECHO, HTTPS, ORG, PROXY, PROXY_PASSWORD, PROXY_USER, SECOND_PROXY
from tests.network.guest import GLANCE, MIB, NO_REPLY, gateway_pids, only, rules, unseen

LOGIN = {"username": PROXY_USER, "password": PROXY_PASSWORD}
USER_INFO = f"{PROXY_USER}:{PROXY_PASSWORD}@"


def tunnels(lab, mark):
    return [(tunnel.address, tunnel.target) for tunnel in lab.since(mark, Tunnel)]


def assert_all_goes_through_the_proxy(lab, guest, told="example.com"):
    """For a guest that may use example.com, as which the proxy is `told`, and ORG."""
    mark = lab.mark()
    assert guest.get("https://example.com")["source"] == guest.get("http://example.com")["source"] == PROXY
    assert guest.tcp(ORG, ECHO) == "ok"
    assert guest.receive(guest.flow(ORG, plan.BANNER), len(plan.GREETING)) == plan.GREETING
    assert guest.download("example.com", HTTPS, True, 4 * MIB) == "ok"
    targets = [f"{told}:443", f"{told}:80", f"{ORG}:7", f"{ORG}:22", f"{told}:443"]
    assert tunnels(lab, mark) == [(PROXY, target) for target in targets]
    assert {one.address for one in lab.since(mark, Contact) if one.source == plan.HOST} == {PROXY, plan.RESOLVER}
    with unseen(lab):
        assert guest.udp(ORG, ECHO, GLANCE) in NO_REPLY
        assert guest.tcp(plan.NET, ECHO) == guest.tcp(plan.PRIVATE, ECHO) == "refused"


@pytest.mark.parametrize(
    "proxy",
    [
        {"address": f"{PROXY}:{plan.SOCKS}"},
        {"address": f"proxy.test:{plan.SOCKS_AUTH}", **LOGIN},
        {"address": f"proxy.test:{plan.SOCKS_TLS}", "tls": True, **LOGIN},
        {"address": f"{PROXY}:{plan.SOCKS_TLS}", "tls": True, **LOGIN},
        {"address": f"http://proxy.test:{plan.CONNECT}"},
        {"address": f"http://proxy.test:{plan.CONNECT_AUTH}", **LOGIN},
    ],
    ids=lambda proxy: proxy["address"],
)
def test_a_sandboxs_proxy(lab, create, proxy):
    guest = create(network=only("example.com", ORG, egress_proxy=proxy))
    assert_all_goes_through_the_proxy(lab, guest)
    assert guest.sandbox.get_info().network["egress_proxy"]["address"] == proxy["address"]
    assert PROXY_PASSWORD.encode() not in guest.server.api("GET", guest.path).body


@pytest.mark.parametrize(
    "url",
    [
        f"http://{PROXY}:{plan.CONNECT}",
        f"http://{USER_INFO}proxy.test:{plan.CONNECT_AUTH}",
        f"https://{USER_INFO}proxy.test:{plan.CONNECT_TLS}",
        f"socks5://{USER_INFO.replace('-', '%2D')}proxy.test:{plan.SOCKS_AUTH}",
    ],
    ids=["http", "http with a password", "https", "socks5"],
)
def test_the_operators_proxy(lab, create, url):
    with lab.server(f"network: {{proxy: '{url}'}}") as server:
        assert_all_goes_through_the_proxy(lab, create(server, network=only("example.com", ORG)), told=COM)
        assert PROXY_PASSWORD not in server.log.read_text()


def test_a_half_close_passes_a_proxy(create):
    guest = create(network={"egress_proxy": {"address": f"proxy.test:{plan.SOCKS}"}})
    assert guest.bulk_echo(COM, ECHO, 16 * MIB) == "ok"


def test_the_operators_proxy_may_be_private_and_has_exceptions(lab, create):
    settings = f"network: {{proxy: 'http://{plan.PRIVATE}:{plan.CONNECT}', no_proxy: ['*.example.com', {ORG}]}}"
    with lab.server(settings) as server:
        guest = create(server)
        assert guest.get("https://example.com")["source"] == plan.PRIVATE
        assert guest.get("https://api.example.com")["source"] == guest.get(f"http://{ORG}")["source"] == plan.HOST
        assert guest.udp(ORG, ECHO) == "ok"
        assert guest.tcp(plan.PRIVATE, plan.CONNECT) == "refused"


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "TLS in TLS"])
def test_a_sandboxs_proxy_comes_after_the_operators(lab, create, tls):
    first = f"https://{USER_INFO}proxy.test:{plan.CONNECT_TLS}" if tls else f"http://proxy.test:{plan.CONNECT}"
    port = plan.SOCKS_TLS if tls else plan.SOCKS_AUTH
    second = {"address": f"second-proxy.test:{port}", "tls": tls, **LOGIN}
    with lab.server(f"network: {{proxy: '{first}'}}") as server:
        guest, mark = create(server, network=only("example.com", egress_proxy=second)), lab.mark()
        assert guest.get("https://example.com")["source"] == SECOND_PROXY
        (outer, through), inner = tunnels(lab, mark)
        assert outer == PROXY and through in (second["address"], f"{SECOND_PROXY}:{port}")
        assert inner == (SECOND_PROXY, "example.com:443")
        assert guest.download("example.com", HTTPS, True, 8 * MIB) == "ok"


def test_where_only_the_proxy_resolves_names_get_stand_ins(lab, create):
    settings = f"network: {{proxy: 'http://{PROXY}:{plan.CONNECT}', proxy_resolves: true, no_proxy: [example.org], "
    settings += "deny: ['c.example.com:7']}"
    with lab.server(settings) as server:
        guest, mark = create(server, network=only("*.example.com", "example.org")), lab.mark()
        (stand_in,) = guest.lookup("a.example.com")
        assert ipaddress.ip_address(stand_in) in ipaddress.ip_network("198.18.0.0/15")
        assert guest.get("https://a.example.com")["source"] == guest.get("http://b.example.com")["source"] == PROXY
        assert guest.dns("example.net") == "REFUSED"
        assert guest.fetch(stand_in, HTTPS, "neighbour.test", tls="neighbour.test") == "reset"
        assert tunnels(lab, mark) == [(PROXY, "a.example.com:443"), (PROXY, "b.example.com:80")]
        assert lab.since(mark, Query) == []
        assert guest.lookup("example.org") == [ORG] and guest.get("https://example.org")["source"] == plan.HOST

        unrestricted = create(server)
        assert unrestricted.tcp("example.net", ECHO) == "ok"
        with unseen(lab, Tunnel):
            assert unrestricted.tcp("c.example.com", ECHO) == "refused"
        assert unrestricted.receive(unrestricted.flow("example.net", plan.BANNER), 3) == b"SSH"


def test_a_proxys_certificate_may_have_its_own_name_and_ca(lab, create):
    tls = {"server_name": "elsewhere.test", "ca_cert": lab.ca.file.read_text()}
    proxy = {"address": f"proxy.test:{plan.SOCKS_TLS}", "tls": tls, **LOGIN}
    with lab.server(f"network: {{ca_file: {stranger(lab)}}}") as server:
        guest, mark = create(server, network={"egress_proxy": proxy}), lab.mark()
        assert guest.tcp(COM, ECHO) == "ok"
        assert [hello.server_name for hello in lab.since(mark, Handshake)] == ["elsewhere.test"]
        guest.sandbox.update_network({"egress_proxy": {**proxy, "tls": True}})
        with unseen(lab, Tunnel):
            assert guest.tcp(COM, ECHO) == "reset"


def stranger(lab):
    """The file of a CA that has signed nothing."""
    trustme.CA().cert_pem.write_to_path(file := lab.directory / "stranger.pem")
    return file


BROKEN = {
    "nothing listens": {"address": f"proxy.test:{plan.CLOSED}"},
    "not a proxy": {"address": f"proxy.test:{plan.BANNER}"},
    "no password": {"address": f"proxy.test:{plan.SOCKS_AUTH}"},
    "wrong password": {"address": f"proxy.test:{plan.SOCKS_AUTH}", **LOGIN, "password": "wrong"},
    "wrong HTTP password": {"address": f"http://proxy.test:{plan.CONNECT_AUTH}", **LOGIN, "password": "wrong"},
    "no TLS": {"address": f"proxy.test:{plan.SOCKS_AUTH}", "tls": True, **LOGIN},
    **{
        f"{fault} certificate": {"address": f"{fault}.test:{plan.SOCKS_TLS}", "tls": True, **LOGIN}
        for fault in ("untrusted", "misnamed", "expired")
    },
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_proxy_fails_closed_and_is_logged(lab, create, case):
    guest, mark = create(network={"egress_proxy": BROKEN[case]}), lab.mark()
    assert guest.fetch(COM, HTTPS, "example.com", tls="example.com") == "reset"
    assert COM not in {contact.address for contact in lab.since(mark, Contact)} and tunnels(lab, mark) == []
    assert PROXY_PASSWORD not in str(guest.await_event("egress_failed"))


def test_a_proxys_refusal_is_logged(create):
    guest = create(network={"egress_proxy": {"address": f"proxy.test:{plan.SOCKS}"}})
    assert guest.tcp(COM, plan.CLOSED) == "reset"
    guest.await_event("egress_failed", COM)


@pytest.mark.parametrize("host", ["private.test", "alcove.test", "localhost", "proxy.test", PROXY, "a.example.net"])
def test_a_sandboxs_proxy_cannot_be_closed_or_denied(lab, create, host):
    with lab.server(f"network: {{deny: [{PROXY}, '*.example.net']}}") as server:
        guest, mark = create(server), lab.mark()
        try:
            guest.sandbox.update_network({"egress_proxy": {"address": f"{host}:{ECHO}"}})
        except SandboxException as error:
            assert host in str(error)
        else:
            assert guest.tcp(COM, ECHO) == "reset"
        assert {contact.address for contact in lab.since(mark, Contact)} <= {plan.RESOLVER}


def test_a_new_proxy_takes_over_at_once(lab, create):
    guest = create()
    guest.sandbox.update_network({"egress_proxy": {"address": f"proxy.test:{plan.SOCKS}"}})
    assert guest.get("https://example.com")["source"] == PROXY
    guest.sandbox.update_network({})
    assert guest.get("https://example.com")["source"] == plan.HOST


def test_a_proxys_password_survives_a_restart_of_everything(lab, create):
    with lab.server() as server:
        guest = create(server, network={"egress_proxy": {"address": f"proxy.test:{plan.SOCKS_AUTH}", **LOGIN}})
        (gateway,) = gateway_pids(server)
        server.stop()
        os.kill(gateway, signal.SIGKILL)
        server.start()
        assert wait_for(lambda: guest.reaches("https://example.com"), "traffic to come back")
        assert guest.get("https://example.com")["source"] == PROXY


def test_a_rule_applies_behind_a_proxy(lab, create):
    proxy = {"address": f"proxy.test:{plan.SOCKS}"}
    guest = create(network={"rules": rules({"example.com": {"X-Key": "value"}}), "egress_proxy": proxy})
    mark = lab.mark()
    assert guest.reaches("https://example.com")
    assert [(one.source, one.headers["x-key"]) for one in lab.since(mark, Request)] == [(PROXY, "value")]
