"""The sandbox's resolver, and the other servers that a sandbox may ask."""

import pytest

from tests.lab import Query, plan
from tests.lab.plan import COM, HTTPS, ORG
from tests.network import probe
from tests.network.guest import GLANCE, NO_REPLY, only, unseen

over_both = pytest.mark.parametrize("tcp", [False, True], ids=["udp", "tcp"])


def asked(lab, mark):
    return {(query.address, query.name) for query in lab.since(mark, Query)}


def turned_away(guest, name, server, tcp):
    return guest.dns(name, server=server, tcp=tcp, patience=probe.PATIENCE if tcp else GLANCE) in (*NO_REPLY, "REFUSED")


@over_both
def test_the_resolver_passes_on_what_the_hosts_resolver_says(lab, create, tcp):
    guest, mark = create(), lab.mark()
    assert f"nameserver {probe.RESOLVER}" in guest.run("cat /etc/resolv.conf")
    assert guest.dns("example.com", tcp=tcp) == [COM]
    assert asked(lab, mark) == {(plan.RESOLVER, "example.com")}
    assert guest.dns("alias.test", tcp=tcp) == [ORG]
    assert guest.dns("missing.test", tcp=tcp) == "NXDOMAIN"
    assert guest.dns("example.com", "TXT", tcp=tcp) == [bytes([len(COM)]) + COM.encode()]
    assert guest.dns("example.com", "AAAA", tcp=tcp) == []
    assert guest.dns("mixed.test", tcp=tcp) == [ORG]


def test_a_large_answer_comes_whole_over_tcp(create):
    guest = create(network=only("large.test"))
    assert guest.dns("large.test", "TXT") == "truncated"
    assert [text[1:].decode() for text in guest.dns("large.test", "TXT", tcp=True)] == plan.MANY


@over_both
def test_an_answer_keeps_at_most_14_addresses(create, tcp):
    guest = create(network=only("large.test"))
    addresses = guest.dns("large.test", tcp=tcp)
    assert len(set(addresses) & set(plan.MANY)) == len(addresses) == 14
    for address in addresses:
        assert guest.fetch(address, plan.HTTP, "large.test")["host"] == "large.test"


def test_one_connection_carries_several_queries(create):
    queries = [probe.question(name) for name in ("example.com", "example.org", "example.net")]
    replies = create().say(probe.RESOLVER, 53, b"".join(len(query).to_bytes(2) + query for query in queries))
    assert all(query[12:] in replies for query in queries)


@pytest.mark.parametrize("options", [{"allow_internet_access": False}, {"metadata": {"alcove.egress": "offline"}}])
def test_offline_no_query_leaves(lab, create, options):
    guest = create(**options)
    with unseen(lab):
        assert guest.lookup("data.example.com") == []
        for tcp in (False, True):
            for server in ("8.8.8.8", "1.1.1.1", plan.RESOLVER):
                assert turned_away(guest, "data.example.com", server, tcp)
            for kind in probe.TYPES:
                assert guest.dns("data.example.com", kind, tcp=tcp) in ("REFUSED", [])


@over_both
def test_a_name_in_allow_out_opens_8888_for_allowed_names(lab, create, tcp):
    guest = create(network=only("example.com"))
    with unseen(lab):
        assert turned_away(guest, "example.com", "1.1.1.1", tcp)
        assert guest.dns("example.org", server="8.8.8.8", tcp=tcp) == "REFUSED"
        assert guest.fetch("8.8.8.8", HTTPS, "8.8.8.8", tls="8.8.8.8") == "refused"
    assert guest.dns("example.com", server="8.8.8.8", tcp=tcp) == [COM]
    assert guest.fetch(COM, HTTPS, "example.com", tls="example.com")["host"] == "example.com"


@over_both
def test_dns_servers_replace_the_hosts(lab, create, tcp):
    guest, mark = create(network=only("*.example.com", dns_servers=["1.1.1.1"])), lab.mark()
    assert guest.dns("a.example.com", tcp=tcp) == guest.dns("b.example.com", server="1.1.1.1", tcp=tcp) == [COM]
    assert guest.dns("example.org", server="1.1.1.1", tcp=tcp) == "REFUSED"
    assert turned_away(guest, "c.example.com", "8.8.8.8", tcp)
    assert asked(lab, mark) == {("1.1.1.1", "a.example.com"), ("1.1.1.1", "b.example.com")}
    assert guest.reaches("https://a.example.com")


def test_no_dns_servers_turns_dns_off(lab, create):
    guest = create(network=only("example.com", dns_servers=[]))
    with unseen(lab):
        assert turned_away(guest, "example.com", "8.8.8.8", tcp=False)
        assert guest.dns("example.com") == "REFUSED"


@over_both
def test_a_server_allowed_by_address_answers_but_proves_nothing(lab, create, tcp):
    guest = create(network={"allow_out": ["1.1.1.1", "example.com"], "deny_out": ["example.net", "0.0.0.0/0"]})
    mark = lab.mark()
    assert guest.dns("example.com", server="1.1.1.1", tcp=tcp) == [COM]
    guest.dns("example.org", server="1.1.1.1", tcp=tcp)
    assert guest.dns("example.net", server="1.1.1.1", tcp=tcp) == "REFUSED"
    assert asked(lab, mark) == {("1.1.1.1", "example.com"), ("1.1.1.1", "example.org")}
    assert guest.fetch(COM, HTTPS, "example.com", tls="example.com") == "refused"


def test_the_operator_chooses_the_resolver(lab, create):
    with lab.server(f"network: {{dns_servers: ['{plan.PRIVATE}:{plan.OTHER_DNS}']}}") as server:
        guest, mark = create(server), lab.mark()
        assert guest.dns("example.com") == [COM]
        assert {(query.address, query.port) for query in lab.since(mark, Query)} == {(plan.PRIVATE, plan.OTHER_DNS)}
        with unseen(lab):
            assert turned_away(guest, "example.com", plan.PRIVATE, tcp=True)


def test_a_resolver_that_is_down_is_passed_over(lab, create):
    with lab.server(f"network: {{dns_servers: ['{COM}:{plan.CLOSED}', 1.1.1.1]}}") as server:
        assert create(server).lookup("example.com") == [COM]
