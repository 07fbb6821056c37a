"""A sandbox's logs say why its traffic failed."""

from tests.harness import wait_for
from tests.lab import plan
from tests.lab.plan import COM, ECHO, NET, ORG
from tests.network.guest import GLANCE, only


def test_each_kind_of_denial_is_a_warning_with_fields(create):
    guest, neighbour = create(metadata={"alcove.egress": "packages"}), create()
    guest.dns("example.com")
    guest.tcp(COM, ECHO)
    guest.udp(ORG, ECHO, GLANCE)
    guest.ping(NET, GLANCE)
    for protocol, destination in [("dns", "example.com"), ("tcp", f"{COM}:7"), ("udp", f"{ORG}:7"), ("ip", NET)]:
        entry = guest.await_event("egress_denied", destination)
        fields = entry["fields"]
        assert (entry["level"], fields["protocol"], int(fields["count"])) == ("warn", protocol, 1)
        assert destination in fields["destination"] and fields["reason"] in entry["message"]
    message = f"Blocked TCP to {COM}:7: the profile 'packages' does not allow it"
    assert guest.await_event("egress_denied", COM)["message"] == message
    assert neighbour.reaches("https://example.com") and neighbour.events("egress_denied") == []


def test_a_denial_names_the_host_that_was_meant(create):
    guest = create(network=only("example.com:443"))
    assert guest.get("http://example.com") == "refused"
    guest.await_event("egress_denied", f"Blocked TCP to example.com ({COM}:80)")
    assert guest.fetch(COM, plan.HTTPS, "neighbour.test", tls="neighbour.test") == "reset"
    guest.await_event("egress_denied", "neighbour.test")


def test_a_closed_address_is_explained_even_if_the_resolver_hid_it(create):
    guest = create()
    assert guest.get("http://private.test") == "unresolved"
    guest.await_event("egress_denied", "private.test")


def test_a_flood_of_denials_is_counted_rather_than_listed(create):
    guest = create(allow_internet_access=False)
    assert set(guest.repeat(500, "tcp", COM, ECHO)) == {"refused"}

    def counts():
        return [int(entry["fields"]["count"]) for entry in guest.events("egress_denied")]

    wait_for(lambda: sum(counts()) == 500, "every denial to be counted", 10)
    assert len(counts()) < 250


def test_a_hostile_name_cannot_forge_a_line(create):
    guest = create(allow_internet_access=False)
    guest.dns("a\nBlocked\x1b[2J.example.com")
    guest.tcp(COM, ECHO)
    guest.await_event("egress_denied", COM)
    assert all(entry["message"].isprintable() for entry in guest.events("egress_denied"))
