"""Allowed traffic arrives as it was sent, and one sandbox's excesses cost no other anything."""

import ipaddress
import os
import resource
import signal
import socket
import struct
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from tests.blackbox.wire import alive
from tests.harness import wait_for
from tests.lab import Contact, plan
from tests.lab.plan import COM, ECHO, HTTP, HTTPS, ORG
from tests.network.guest import GLANCE, MIB, NO_REPLY, gateway_pids, only, unseen
from tests.network.probe import RESOLVER, head, question

# A denied name makes the gateway read the start of every connection.
by_address = pytest.mark.parametrize("policy", [{}, {"deny_out": ["example.net"]}], ids=["plain", "inspected"])


def connected(guest, listener):
    flow = guest.flow(*listener.getsockname())
    peer, _ = listener.accept()
    peer.settimeout(20)
    return flow, peer


@pytest.fixture
def listener(lab):
    with lab.internet.entered():
        sock = socket.create_server((COM, 0))
    with sock:
        sock.settimeout(20)
        yield sock


@by_address
def test_connect_tells_the_truth(create, policy):
    guest = create(network=policy)
    assert guest.hold(COM, plan.CLOSED) == "refused"
    assert isinstance(guest.hold("203.0.113.200", ECHO, patience=1), str)  # The lab has no route to it.


@by_address
def test_the_server_may_speak_first(create, policy):
    guest = create(network=policy)
    flow = guest.flow(COM, plan.BANNER)
    assert guest.receive(flow, len(plan.GREETING)) == plan.GREETING
    assert guest.echo(flow) == "ok"


@by_address
def test_bulk_data_and_a_half_close_arrive_intact(create, policy):
    guest = create(network=policy)
    assert guest.bulk_echo(COM, ECHO, 64 * MIB) == "ok"
    for data in (b"", b"G", b"GET / HT", b"\x16\x03"):  # None is enough to tell what it is.
        assert guest.say(COM, ECHO, data) == data


@by_address
def test_the_destination_may_half_close(create, listener, policy):
    guest = create(network=policy)
    flow, peer = connected(guest, listener)
    with peer:
        peer.shutdown(socket.SHUT_WR)
        assert guest.receive(flow) == "closed"
        guest.send(flow, b"\0late")
        guest.release(flow)
        assert peer.makefile("rb").read() == b"\0late"


def test_the_destinations_reset_is_passed_on(create, listener):
    guest = create()
    flow, peer = connected(guest, listener)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()
    assert guest.receive(flow) == "reset"


def test_a_kill_ends_the_flows_at_the_destination(create, listener):
    guest = create()
    _, peer = connected(guest, listener)
    guest.sandbox.kill()
    with peer, suppress(ConnectionResetError):
        assert peer.recv(1) == b""


@pytest.mark.parametrize("port", [HTTP, HTTPS])
def test_a_proved_name_carries_large_bodies_and_websockets(create, port):
    guest, where = create(network=only("example.com")), ("example.com", port, port == HTTPS)
    assert guest.download(*where, 32 * MIB) == "ok"
    assert guest.upload(*where, 32 * MIB, chunked=False) == guest.upload(*where, 8 * MIB, chunked=True) == "ok"
    assert guest.websocket_echo(*where, MIB) == "ok"


def test_datagrams_of_any_size_arrive(create):
    guest = create()
    assert [guest.udp(COM, ECHO, size=size) for size in (1, 1472, 1473, 9000, 60000)] == ["ok"] * 5


def test_sandboxes_with_the_same_address_and_ports_are_told_apart(create):
    guests = create(), create(), create(network=only(ORG))
    for protocol in ("UDP", "TCP"):
        for number, guest in enumerate(guests):
            heard = guest.run(f"echo {number} | socat -t 0.5 - {protocol}:{COM}:7,sourceport=40000 || true")
            assert heard == (f"{number}\n" if number < 2 else "")


@pytest.fixture
def new_server(lab):
    with lab.server() as running:
        yield running


def test_a_forged_source_gets_nowhere(lab, new_server, create):
    guest, _ = create(new_server), create(new_server)  # On a new server, the second has one of the first addresses.
    own = ipaddress.ip_address(guest.own_address())
    mark = lab.mark()
    in_the_hub = [f"240.0.0.{link}" for link in range(1, 100)]
    for sources in ([str(own - 1), str(own + 1), plan.HOST, plan.PRIVATE, ORG], in_the_hub):
        assert guest.forged_datagrams(sources, COM, ECHO) == "sent"
    assert guest.forged_datagrams([str(own)], ORG, ECHO) == "sent"
    assert wait_for(lambda: lab.since(mark, Contact), "the honest datagram") == [Contact(plan.HOST, ORG, ECHO, "udp")]


def test_a_raw_socket_does_not_get_round_the_policy(lab, create):
    guest = create(network=only(ORG))
    with unseen(lab):
        assert guest.forged_datagrams([guest.own_address()], COM, ECHO) == "sent"
        guest.await_event("egress_denied", COM)


def test_a_sandbox_has_no_ipv6_address_or_route(create):
    assert create().run("ip -6 address show scope global; ip -6 route show default") == ""


def test_a_sandbox_at_its_cap_leaves_its_neighbour_alone(lab, create):
    with lab.server("network: {max_flows: 20}") as server:
        guest, neighbour = create(server), create(server)
        flows = guest.hold_many(5, COM, ECHO, udp=True) + guest.hold_many(15, COM, ECHO)
        assert flows == list(range(20))
        with unseen(lab):
            assert guest.udp(COM, ECHO, GLANCE) in NO_REPLY
            assert guest.tcp(COM, ECHO) == "refused"
        guest.await_event("egress_denied")
        assert neighbour.hold_many(20, COM, ECHO) == flows
        assert guest.echo(flows[0]) == guest.echo(flows[-1]) == "ok"
        guest.release(flows[-1])
        wait_for(lambda: guest.tcp(COM, ECHO) == "ok", "the flow to be given back")


def test_a_gateway_that_is_short_of_descriptors_serves_the_modest(new_server, create):
    greedy, modest = create(new_server), create(new_server)
    (gateway,) = gateway_pids(new_server)
    resource.prlimit(new_server.process.pid, resource.RLIMIT_NOFILE, (600, 600))
    os.kill(gateway, signal.SIGKILL)  # The next one inherits the limit.
    wait_for(lambda: not alive(gateway) and modest.dns("example.com", patience=1) == [COM], "another gateway")
    flows = greedy.hold_many(400, COM, ECHO)
    assert flows[-1] == "refused" and greedy.echo(flows[0]) == "ok"
    assert modest.hold_many(30, COM, ECHO) == list(range(30))


def test_connections_that_prove_nothing_count_too(lab, create):
    with lab.server("network: {max_flows: 10}") as server:
        guest = create(server, network=only("example.com"))
        assert guest.dns("example.com") == [COM]
        assert guest.repeat(12, "hold", COM, HTTPS)[10:] == ["refused", "refused"]


def test_new_flows_and_queries_are_limited_for_each_sandbox(lab, create):
    with lab.server("network: {flows_per_second: 10}") as server:
        guest, neighbour = create(server), create(server)
        mark = lab.mark()
        guest.repeat(200, "hold", COM, ECHO, patience=0)
        guest.datagrams(RESOLVER, 53, *(question(f"{number}.example.com") for number in range(200)))
        assert neighbour.repeat(5, "tcp", ORG, ECHO) == ["ok"] * 5
        guest.await_event("egress_denied", "10 flows a second")
        assert guest.tcp(ORG, ECHO) == "ok"  # It only has to wait.
        assert len(lab.since(mark, Contact)) < 100
        assert neighbour.events("egress_denied") == []


def test_bandwidth_can_be_limited(lab, create):
    with lab.server("network: {max_mib_per_second: 2}") as server:
        guest = create(server)
        for transfer in (guest.download, partial(guest.upload, chunked=False)):
            start = time.monotonic()
            assert transfer(COM, HTTP, False, 5 * MIB) == "ok"
            assert time.monotonic() - start > 1  # A busy machine can only make this longer.


def test_the_gateway_gives_back_all_that_a_sandbox_held(lab, create):
    with lab.server() as server:
        create(server).sandbox.kill()
        (gateway,) = gateway_pids(server)

        def sockets():
            return sum("socket:" in str(link) for link in map(target, Path(f"/proc/{gateway}/fd").iterdir()))

        before, guest = sockets(), create(server, network=only("example.com", ORG))
        assert guest.reaches("https://example.com") and guest.reaches("http://example.com")
        for udp in (False, True):
            guest.hold_many(20, ORG, ECHO, udp=udp)
        guest.send(guest.flow(COM, HTTP), head("example.com")[:-2])
        assert sockets() > before + 40
        guest.sandbox.kill()
        wait_for(lambda: sockets() <= before, "the gateway to close its sockets")


def target(link):
    with suppress(OSError):
        return link.readlink()
