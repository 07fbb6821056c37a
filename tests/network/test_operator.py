"""What the operator's settings decide: closed addresses, the deny list, and profiles."""

import pytest

from tests.blackbox.state import restart
from tests.blackbox.wire import alcove
from tests.lab import Handshake, Request, plan
from tests.lab.plan import COM, ECHO, HTTP, HTTPS, NAMELESS, NET, ORG, PRIVATE
from tests.network import probe
from tests.network.guest import ALL, GLANCE, NO_REPLY, only, unseen

OPEN_ONE = "172.16.5.5"
SETTINGS = f"""
network:
  deny: ["*.example.net", {NAMELESS}, "{ALL}:8080", "{OPEN_ONE}:80"]
  open: ["{OPEN_ONE}:7-80", "private.test:443", "{plan.HOST_PRIVATE}:7"]
  profiles:
    ci: {{default: deny, include: [packages], allow: ["*.example.com:443"], deny: [secret.example.com]}}
    careful: {{default: allow, deny: [{ORG}]}}
    packages: {{allow: [example.org]}}
"""


@pytest.fixture(scope="module")
def strict(lab):
    with lab.server(SETTINGS) as running:
        yield running


def profile(name):
    return {"metadata": {"alcove.egress": name}}


def test_private_ranges_and_the_hosts_addresses_are_closed(lab, create):
    closed = [*plan.ALL_PRIVATE, plan.HOST, plan.HOST_PRIVATE]
    for address in closed:
        assert probe.tcp(address, ECHO) == "ok"
    guest = create(network={"allow_out": [ALL, *closed]})
    with unseen(lab):
        for address in closed:
            assert guest.udp(address, ECHO, GLANCE) in NO_REPLY
            assert guest.tcp(address, ECHO) == "refused"


def test_the_gateways_address_leads_to_nothing_on_the_host(lab, server, create):
    guest = create()
    with unseen(lab):
        assert guest.udp(probe.RESOLVER, ECHO, GLANCE) in NO_REPLY
        assert guest.tcp(probe.RESOLVER, ECHO) == "refused"
    assert guest.fetch(probe.RESOLVER, server.port, "localhost", target="/sandboxes") in ("refused", "reset", 403)


def test_an_address_that_the_host_gains_is_closed(lab, create):
    guest, address = create(), "203.0.113.3"
    assert guest.tcp(COM, ECHO) == "ok"
    lab.host.ip(f"address add {address}/32 dev eth0")
    try:
        with unseen(lab):
            assert guest.tcp(address, ECHO) == "refused"
    finally:
        lab.host.ip(f"address del {address}/32 dev eth0")


@pytest.mark.parametrize("address", [PRIVATE, plan.HOST, "127.0.0.1", "0.0.0.0"])
def test_a_name_that_turns_to_a_closed_address_leads_nowhere(lab, create, monkeypatch, address):
    guest = create(network=only("example.com"))
    assert guest.reaches("http://example.com")
    monkeypatch.setitem(lab.dns.records, "example.com", [address])
    assert guest.dns("example.com") == []
    with unseen(lab):
        assert guest.fetch(address, ECHO, "example.com") == "refused"
    mark = lab.mark()
    assert guest.fetch(COM, HTTP, "example.com")["host"] == "example.com"
    assert [request.address for request in lab.since(mark, Request)] == [COM]


def test_open_lifts_just_what_it_lists(lab, strict, create):
    guest = create(strict)
    assert guest.tcp(OPEN_ONE, ECHO) == guest.udp(OPEN_ONE, ECHO) == guest.tcp(plan.HOST_PRIVATE, ECHO) == "ok"
    with unseen(lab):
        assert guest.tcp(OPEN_ONE, HTTPS) == guest.tcp(plan.HOST, ECHO) == "refused"
        assert guest.tcp(OPEN_ONE, HTTP) == "refused"  # The deny list comes first.


def test_what_is_open_still_needs_the_sandboxs_policy(lab, strict, create):
    with unseen(lab):
        assert create(strict, network=only(COM)).tcp(OPEN_ONE, ECHO) == "refused"
        assert create(strict, **profile("offline")).tcp(OPEN_ONE, ECHO) == "refused"
    assert create(strict, network=only(OPEN_ONE)).tcp(OPEN_ONE, ECHO) == "ok"


def test_an_open_name_must_be_proved(lab, strict, create):
    guest = create(strict)
    with unseen(lab):
        assert guest.fetch(PRIVATE, HTTPS, "private.test", tls="private.test") == "refused"
    assert guest.reaches("https://private.test")
    assert guest.dns("mixed.test") == [ORG]
    with unseen(lab):
        assert guest.fetch(PRIVATE, HTTPS, "mixed.test", tls="mixed.test") == "reset"
        assert guest.fetch(PRIVATE, HTTP, "private.test") == "refused"


def test_a_sandboxs_own_resolver_cannot_prove_an_open_name(lab, strict, create):
    guest = create(strict, network=only("private.test", dns_servers=["1.1.1.1"]))
    assert guest.dns("private.test") == []
    with unseen(lab):
        assert guest.fetch(PRIVATE, HTTPS, "private.test", tls="private.test") in ("refused", "reset")


@pytest.mark.parametrize(
    "options",
    [{}, profile("careful"), {"network": only(ALL, "*", NAMELESS, "www.example.net", f"{COM}:8080")}],
    ids=["default", "profile", "allow_out"],
)
def test_no_caller_can_lift_the_deny_list(lab, strict, create, options):
    guest = create(strict, **options)
    assert guest.reaches("http://example.net")
    with unseen(lab):
        assert guest.udp(NAMELESS, ECHO, GLANCE) in NO_REPLY
        assert guest.dns("www.example.net") == guest.dns("www.example.net", server="8.8.8.8") == "REFUSED"
        assert guest.tcp(NAMELESS, ECHO) == guest.tcp(COM, plan.OTHER_HTTP) == "refused"
    with unseen(lab, Request | Handshake):
        assert guest.fetch(NET, HTTP, "www.example.net") == 403
        assert guest.fetch(NET, HTTPS, "www.example.net", tls="www.example.net") == "reset"


def test_the_name_of_a_built_in_profile_adds_to_it(strict, create):
    guest = create(strict, **profile("packages"))
    assert guest.reaches("https://example.org")
    assert guest.dns("example.com") == "REFUSED"


def test_a_profile_denies_then_allows_and_takes_over_lists(strict, create):
    guest = create(strict, **profile("ci"))
    assert guest.reaches("https://git.example.com") and guest.reaches("https://example.org")
    assert guest.get("http://git.example.com") == "refused"
    assert guest.dns("secret.example.com") == guest.dns("example.net") == "REFUSED"


def test_the_sandboxs_lists_come_before_its_profile(strict, create):
    guest = create(strict, **profile("careful"))
    assert [guest.tcp(address, ECHO) for address in (COM, ORG)] == ["ok", "refused"]
    guest.sandbox.update_network({"allow_out": [ORG], "deny_out": [COM]})
    assert [guest.tcp(address, ECHO) for address in (COM, ORG)] == ["refused", "ok"]
    guest.sandbox.update_network({})
    assert [guest.tcp(address, ECHO) for address in (COM, ORG)] == ["ok", "refused"]


def test_metadata_comes_before_the_template_and_that_before_the_default(lab, create):
    profiles = f"profiles: {{com: {{default: deny, allow: [{COM}]}}, org: {{default: deny, allow: [{ORG}]}}}}"
    with lab.server(f"network: {{profile: com, templates: {{base: org}}, {profiles}}}") as server:

        def reach(**options):
            guest = create(server, **options)
            return [address for address in (COM, ORG) if guest.tcp(address, ECHO) == "ok"]

        assert reach() == [ORG]
        assert reach(**profile("internet")) == [COM, ORG]
        restart(server, f"network: {{profile: com, {profiles}}}")
        assert reach() == [COM]


def test_a_sandbox_keeps_its_profiles_name_but_not_its_definition(lab, create):
    with lab.server(f"network: {{profile: mine, profiles: {{mine: {{default: deny, allow: [{COM}]}}}}}}") as server:
        guest = create(server)
        flow = guest.flow(COM)
        restart(server, f"network: {{profiles: {{mine: {{default: deny, allow: [{ORG}]}}}}}}")
        assert guest.receive(flow) == "reset"
        assert [guest.tcp(address, ECHO) for address in (COM, ORG)] == ["refused", "ok"]
        restart(server)
        assert [guest.tcp(address, ECHO) for address in (COM, ORG)] == ["refused", "refused"]
        assert create(server).tcp(COM, ECHO) == "ok"


def test_a_reload_cuts_the_flows_that_are_now_refused(lab, create):
    def reload(settings):
        server.configure(settings)
        return alcove("config", "reload", "--data-dir", server.data_dir).returncode

    with lab.server("network: {profiles: {team: {default: allow}}}") as server:
        guest = create(server, **profile("team"))
        kept, by_operator, by_profile = (guest.flow(address) for address in (COM, ORG, NET))
        assert reload(f"network: {{deny: [{COM}], profile: absent}}") == 1
        assert reload(f"network: {{deny: [{ORG}], profiles: {{team: {{default: allow, deny: [{NET}]}}, new: }}}}") == 0
        assert (guest.echo(kept), guest.receive(by_operator), guest.receive(by_profile)) == ("ok", "reset", "reset")
        assert create(server, **profile("new")).tcp(COM, ECHO) == "refused"
