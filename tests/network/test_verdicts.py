"""Policy by destination by protocol. Each cell is checked in the guest, and by what the lab's hosts saw."""

from typing import NamedTuple

import pytest

from tests.lab import Contact, Event, Handshake, Query, Request, plan
from tests.lab.plan import COM, ECHO, HOST, NAMELESS, ORG, PRIVATE
from tests.network.guest import ALL, GLANCE, NO_REPLY, only

DESTINATIONS = {
    "example.com": COM,
    "api.example.com": COM,
    "example.org": ORG,
    NAMELESS: NAMELESS,
    "private.test": PRIVATE,
    HOST: HOST,
}


class Row(NamedTuple):
    """What a program gets that knows the address, whatever the resolver said. ICMP is always refused."""

    dns: str
    tcp: str
    udp: str
    http: str
    https: str


# fmt: off
#                 DNS        TCP        UDP        HTTP       HTTPS
OPEN        = Row("ok",      "ok",      "ok",      "ok",      "ok")
SHUT        = Row("REFUSED", "refused", "refused", "refused", "refused")
FILTERED    = Row("empty",   "refused", "refused", "refused", "refused")
BY_ADDRESS  = Row("REFUSED", "ok",      "ok",      "ok",      "ok")
BY_NAME     = Row("ok",      "reset",   "refused", "ok",      "ok")
WRONG_NAME  = Row("REFUSED", "reset",   "refused", "403",     "reset")
DENIED_NAME = Row("REFUSED", "ok",      "ok",      "403",     "reset")
ONLY_HTTPS  = Row("ok",      "refused", "refused", "refused", "ok")
WRONG_HTTPS = Row("REFUSED", "refused", "refused", "refused", "reset")
ONLY_ECHO   = Row("REFUSED", "ok",      "ok",      "refused", "refused")
ONLY_WEB    = Row("REFUSED", "refused", "refused", "ok",      "ok")
NO_ECHO     = Row("ok",      "refused", "refused", "ok",      "ok")

OFFLINE, PACKAGES = ({"metadata": {"alcove.egress": name}} for name in ("offline", "packages"))
NO_INTERNET = {"allow_internet_access": False}


def policy(network, **options):
    return {"network": network, **options}


def denying(*destinations):
    return policy({"deny_out": list(destinations)})


TABLE = {
    # The last column, the host's own address, is always SHUT.
    #                                                      example.com  api.…        example.org nameless   private
    "default":           ({},                              OPEN,        OPEN,        OPEN,       OPEN,      FILTERED),
    "no internet":       (NO_INTERNET,                     SHUT,        SHUT,        SHUT,       SHUT,      SHUT),
    "offline":           (OFFLINE,                         SHUT,        SHUT,        SHUT,       SHUT,      SHUT),
    "packages":          (PACKAGES,                        SHUT,        SHUT,        SHUT,       SHUT,      SHUT),
    "deny all":          (denying(ALL),                    SHUT,        SHUT,        SHUT,       SHUT,      SHUT),
    "deny address":      (denying(COM),                    FILTERED,    FILTERED,    OPEN,       OPEN,      FILTERED),
    "deny range":        (denying("198.51.100.16/28"),     OPEN,        OPEN,        FILTERED,   OPEN,      FILTERED),
    "deny port":         (denying(f"{ALL}:7"),             NO_ECHO,     NO_ECHO,     NO_ECHO,    NO_ECHO,   FILTERED),
    "deny name":         (denying("example.com"),          DENIED_NAME, OPEN,        OPEN,       OPEN,      FILTERED),
    "deny wildcard":     (denying("*.example.com"),        OPEN,        DENIED_NAME, OPEN,       OPEN,      FILTERED),
    "deny IPv6":         (denying("::/0"),                 OPEN,        OPEN,        OPEN,       OPEN,      FILTERED),
    "allow address":     (policy(only(COM)),               BY_ADDRESS,  BY_ADDRESS,  SHUT,       SHUT,      SHUT),
    "allow range":       (policy(only("198.51.100.0/27")), BY_ADDRESS,  BY_ADDRESS,  BY_ADDRESS, SHUT,      SHUT),
    "allow port":        (policy(only(f"{COM}:7")),        ONLY_ECHO,   ONLY_ECHO,   SHUT,       SHUT,      SHUT),
    "allow ports":       (policy(only(f"{ORG}:80-443")),   SHUT,        SHUT,        ONLY_WEB,   SHUT,      SHUT),
    "allow 8.8.8.8":     (policy(only(COM, "8.8.8.8")),    OPEN,        OPEN,        FILTERED,   SHUT,      FILTERED),
    "allow all":         (policy(only(ALL)),               OPEN,        OPEN,        OPEN,       OPEN,      FILTERED),
    "allow closed":      (policy(only(PRIVATE, HOST)),     SHUT,        SHUT,        SHUT,       SHUT,      SHUT),
    "allow IPv6":        (policy(only("2001:db8::/32")),   SHUT,        SHUT,        SHUT,       SHUT,      SHUT),
    "allow name":        (policy(only("example.com")),     BY_NAME,     WRONG_NAME,  SHUT,       SHUT,      SHUT),
    "allow wildcard":    (policy(only("*.example.com")),   WRONG_NAME,  BY_NAME,     SHUT,       SHUT,      SHUT),
    "allow any name":    (policy(only("*")),               BY_NAME,     BY_NAME,     BY_NAME,    SHUT,      FILTERED),
    "allow name's port": (policy(only("example.com:443")), ONLY_HTTPS,  WRONG_HTTPS, SHUT,       SHUT,      SHUT),
    "allow closed name": (policy(only("private.test")),    SHUT,        SHUT,        SHUT,       SHUT,      FILTERED),
    "address, no internet": (policy({"allow_out": [COM]}, **NO_INTERNET),
                                                           BY_ADDRESS,  BY_ADDRESS,  SHUT,       SHUT,      SHUT),
    "name beside a profile": (policy({"allow_out": ["example.org"]}, **PACKAGES),
                                                           SHUT,        SHUT,        BY_NAME,    SHUT,      SHUT),
}
# fmt: on


def is_name(destination):
    return DESTINATIONS[destination] != destination


def word(result):
    return "ok" if isinstance(result, dict) else str(result)


def ask_resolver(guest, name, tcp):
    found = guest.dns(name, tcp=tcp)
    return "ok" if found == [DESTINATIONS[name]] else str(found or "empty")


def attempt(guest, protocol, name, expected):
    address = DESTINATIONS[name]
    match protocol:
        case "dns/udp" | "dns/tcp":
            return ask_resolver(guest, name, protocol == "dns/tcp")
        case "tcp":
            return guest.tcp(address, ECHO)
        case "http":
            return word(guest.fetch(address, plan.HTTP, name))
        case "https":
            return word(guest.fetch(address, plan.HTTPS, name, tls=name))
        case "udp" if expected == "ok":
            return guest.udp(address, ECHO)
    result = guest.udp(address, ECHO, GLANCE) if protocol == "udp" else guest.ping(address, GLANCE)
    return "refused" if result in NO_REPLY else result


def may_be_seen(event, protocol, name, row, expected):
    if protocol.startswith("dns"):
        asked = event.name == name if isinstance(event, Query) else event.address == plan.RESOLVER
        return expected != "REFUSED" and asked
    if expected == "ok":
        return (event.source, event.address) == (HOST, DESTINATIONS[name])
    # Where the address is allowed, the destination has accepted the connection before the name is known.
    return row == DENIED_NAME and protocol != "icmp" and not isinstance(event, Handshake | Request)


def cells(rows):
    """Lookups come first, so that each connection is judged with all the proof that the sandbox can get."""
    for protocol in ("dns/udp", "dns/tcp", "icmp", "udp", "tcp", "http", "https"):
        for name, row in zip(DESTINATIONS, [*rows, SHUT], strict=True):
            if is_name(name) or not protocol.startswith("dns"):
                yield protocol, name, row, getattr(row, protocol.partition("/")[0], "refused")


@pytest.mark.parametrize("case", TABLE)
def test_verdicts(lab, create, case):
    options, *rows = TABLE[case]
    guest = create(**options)
    guest.stay_on_the_line()
    wrong, mark = [], lab.mark()
    for protocol, name, row, expected in cells(rows):
        got = attempt(guest, protocol, name, expected)
        seen = lab.since(mark, Event)
        mark += len(seen)
        if got != expected:
            wrong.append(f"{protocol} to {name}: {got}, not {expected}")
        elif leaked := [event for event in seen if not may_be_seen(event, protocol, name, row, expected)]:
            wrong.append(f"{protocol} to {name}: the lab saw {leaked}")
        elif expected == "ok" and not any(isinstance(event, Contact) for event in seen):
            wrong.append(f"{protocol} to {name}: the lab saw nothing")
    assert not wrong, "\n".join(wrong)
