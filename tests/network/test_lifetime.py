"""Policies and flows while the policy changes, the sandbox rests, and the server or the gateway stops."""

import os
import signal
from pathlib import Path

import pytest
from e2b import Sandbox

from tests.blackbox.state import SUSPEND_AT_ONCE, need_criu, query
from tests.blackbox.wire import alive, guest_pids
from tests.harness import read_or_empty, wait_for
from tests.lab import Request
from tests.lab.plan import COM, ECHO, HTTP, HTTPS, NAMELESS, NET, ORG, PROXY, SOCKS
from tests.native.warm import now, pin
from tests.network.guest import ALL, GLANCE, NO_REPLY, Guest, gateway_pids, only, rules, unseen

POLICY = only("example.com", ORG)


@pytest.fixture
def own_server(lab):
    with lab.server(SUSPEND_AT_ONCE) as running:
        yield running


def assert_policy_holds(guest):
    assert guest.reaches("https://example.com")
    assert guest.tcp(ORG, ECHO) == guest.udp(ORG, ECHO) == "ok"
    assert guest.dns("example.net") == "REFUSED"
    assert guest.tcp(NET, ECHO) == "refused"


def remembers_its_lookup(guest):
    return isinstance(guest.fetch(COM, HTTPS, "example.com", tls="example.com"), dict)


def suspend(guest):
    guest.sandbox.pause()
    sql = "SELECT state FROM sandboxes WHERE id = ?"
    wait_for(lambda: query(guest.server, sql, guest.sandbox.sandbox_id) == ["suspended"], "the suspend")


def test_warm_guests_get_their_sandboxes_policies(lab, create):
    with lab.server("sandbox: {cpus: 1, memory_mib: 512}", warm=True) as server:
        pool = pin(server, 2)
        assert_policy_holds(create(server, network=POLICY))
        assert create(server).tcp(NET, ECHO) == "ok"
        assert now(server, pool)["hits"] == 2


def test_a_change_cuts_just_the_flows_that_it_refuses(lab, create):
    guest, neighbour = create(), create()
    kept, cut, others = guest.flow(ORG), guest.flow(NET), neighbour.flow(NET)
    kept_udp, cut_udp = guest.flow(ORG, udp=True), guest.flow(NET, udp=True)
    assert {guest.echo(flow) for flow in (kept, cut, kept_udp, cut_udp)} == {"ok"}

    guest.sandbox.update_network({"deny_out": [NET]})
    with unseen(lab):
        assert guest.echo(cut_udp, GLANCE) in NO_REPLY
        assert guest.receive(cut) == "reset"
        assert guest.tcp(NET, ECHO) == "refused"
    assert guest.echo(kept) == guest.echo(kept_udp) == neighbour.echo(others) == "ok"

    guest.sandbox.update_network({})
    assert guest.tcp(NET, ECHO) == guest.udp(NET, ECHO) == "ok"


@pytest.mark.parametrize("before", [only("*.example.com"), {}], ids=["allowed by name", "allowed by address"])
@pytest.mark.parametrize("port", [HTTP, HTTPS])
def test_a_change_tells_names_on_one_address_apart(lab, create, before, port):
    guest = create(network=before)
    flows = {name: guest.flow(name, port, tls=port == HTTPS and name) for name in ("a.example.com", "b.example.com")}
    assert all(guest.ask(flow, name)["host"] == name for name, flow in flows.items())
    guest.sandbox.update_network(only("a.example.com"))
    with unseen(lab, Request):
        assert guest.ask(flows["b.example.com"], "b.example.com") in ("reset", "closed")
    reply = guest.ask(flows["a.example.com"], "a.example.com")
    if port == HTTP and not before:  # It was not being read, so its next request cannot be judged.
        assert reply == "reset"
    else:
        assert reply["host"] == "a.example.com"
    assert guest.reaches("http://a.example.com")


def test_a_new_rule_or_proxy_cuts_the_flows_that_would_pass_it_by(create):
    guest = create()
    ruled, other = (guest.flow(name, HTTPS, tls=name) for name in ("a.example.com", "b.example.com"))
    guest.sandbox.update_network({"rules": rules({"a.example.com": {"X-Key": "value"}})})
    assert guest.receive(ruled) in ("reset", "closed")
    assert guest.ask(other, "b.example.com")["host"] == "b.example.com"
    guest.sandbox.update_network({"egress_proxy": {"address": f"{PROXY}:{SOCKS}"}})
    assert guest.receive(other) in ("reset", "closed")


def test_the_internet_can_be_turned_off_and_on(create):
    guest = create()
    flow = guest.flow(COM)
    guest.sandbox.update_network({"allow_internet_access": False})
    assert (guest.receive(flow), guest.dns("example.com")) == ("reset", "REFUSED")
    guest.sandbox.update_network({"allow_internet_access": True})
    assert guest.reaches("https://example.com")


def test_the_policy_is_read_back(create):
    guest = create(network=POLICY)
    assert guest.sandbox.get_info().network.items() >= POLICY.items()
    guest.sandbox.update_network({"deny_out": [NET]})
    network = guest.sandbox.get_info().network
    assert (network.get("allow_out", []), network["deny_out"]) == ([], [NET])


def test_a_new_sandbox_inherits_nothing_from_a_dead_one(lab, create):
    first = create(network=only("example.com", NAMELESS))
    assert first.reaches("https://example.com")
    first.flow(NAMELESS)
    first.sandbox.kill()
    second = create(network=only("example.com"))
    with unseen(lab):
        assert second.tcp(NAMELESS, ECHO) == second.tcp(COM, HTTPS) == "refused"


def test_flows_survive_a_pause_in_ram(create):
    guest = create(network=POLICY)
    flow = guest.flow(ORG)
    guest.sandbox.pause()
    guest.sandbox.connect()
    assert guest.echo(flow) == "ok"
    assert_policy_holds(guest)


@pytest.mark.parametrize("restart", [False, True], ids=["same server", "next server"])
def test_a_suspend_keeps_the_policy_and_lookups_and_resets_flows(own_server, create, restart):
    need_criu(own_server)
    guest = create(own_server)
    guest.sandbox.update_network(POLICY)
    flow = guest.flow(ORG)
    assert guest.lookup("example.com") == [COM]
    suspend(guest)
    if restart:
        own_server.stop()
        own_server.start()
    guest.sandbox.connect()
    assert guest.echo(flow) not in ("ok", "silent")
    assert remembers_its_lookup(guest) != restart  # The gateway ends with a server in which nothing runs.
    assert_policy_holds(guest)


def test_a_fork_inherits_the_policy_and_lookups_but_no_flow(own_server, create):
    need_criu(own_server)
    parent = create(own_server, network=POLICY)
    flow = parent.flow(ORG)
    assert parent.lookup("example.com") == [COM]
    for child in [Guest(own_server, sandbox) for sandbox in parent.sandbox.fork(count=2, timeout=3600)]:
        assert child.echo(flow) not in ("ok", "silent")
        assert remembers_its_lookup(child)
        assert_policy_holds(child)
        child.sandbox.update_network({})
        assert child.tcp(NET, ECHO) == "ok"
    assert_policy_holds(parent)


def test_a_fork_inherits_the_profile(own_server, create):
    parent = create(own_server, metadata={"alcove.egress": "offline"})
    (child,) = parent.sandbox.fork(timeout=3600)
    assert child.commands.run(f"curl -s http://{COM}; echo $?").stdout == "7\n"


def test_a_sandbox_from_a_snapshot_has_the_policy_that_it_is_given(own_server, create):
    need_criu(own_server)
    snapshot = create(own_server).sandbox.create_snapshot()
    assert_policy_holds(
        Guest(own_server, Sandbox.create(snapshot.snapshot_id, network=POLICY, **own_server.sdk_options))
    )


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_restart_cuts_no_flow_and_keeps_the_policy(lab, own_server, create, how):
    guest = create(own_server)
    guest.sandbox.update_network(POLICY)
    flows = guest.flow(ORG), guest.flow(ORG, udp=True)
    named = guest.flow("example.com", HTTPS, tls="example.com")
    gateway = gateway_pids(own_server)
    guest.run(f"(until [ -e /stop ]; do curl -s http://{ORG}/meanwhile; sleep 0.05; done) >/dev/null 2>&1 &")

    own_server.stop(how)
    mark = lab.mark()
    wait_for(lambda: len(lab.since(mark, Request)) > 1, "traffic to go on without the server")
    own_server.start()

    guest.run("touch /stop")
    assert gateway_pids(own_server) == gateway
    assert [guest.echo(flow) for flow in flows] == ["ok", "ok"]
    assert guest.ask(named, "example.com")["host"] == "example.com"
    assert remembers_its_lookup(guest)
    assert_policy_holds(guest)
    guest.sandbox.update_network({"deny_out": [ALL]})
    assert guest.receive(flows[0]) == "reset"


def test_a_gateway_that_dies_is_replaced(own_server, create):
    guest = create(own_server, network=POLICY)
    for _ in range(2):
        flow, (gateway,) = guest.flow(ORG), gateway_pids(own_server)
        os.kill(gateway, signal.SIGKILL)
        assert guest.receive(flow) in ("reset", "closed")
        wait_for(lambda: guest.tcp(ORG, ECHO) == "ok", "another gateway")
        assert_policy_holds(guest)
    assert_policy_holds(create(own_server, network=POLICY))


def test_without_a_gateway_nothing_gets_out(lab, own_server, create):
    guest, (gateway,) = create(own_server), gateway_pids(own_server)
    # The guest tries by itself, and counts its tries where the host can see them while no server runs.
    attempt = f"curl -sm 0.1 http://{COM}; echo | socat -u - UDP:{COM}:7; timeout 0.1 getent hosts example.com"
    guest.run(f"(while :; do {attempt}; echo $((++tries)) >/proc/$BASHPID/comm; done) >/dev/null 2>&1 &")
    counter = wait_for(lambda: counter_in(own_server), "the guest's first try")

    own_server.stop(signal.SIGKILL)
    os.kill(gateway, signal.SIGKILL)
    wait_for(lambda: not alive(gateway), "the gateway to die")
    with unseen(lab):
        tries = int(counter.read_text())
        wait_for(lambda: int(counter.read_text()) > tries + 2, "the guest to try again")

    mark = lab.mark()
    own_server.start()
    wait_for(lambda: lab.since(mark, Request), "traffic to come back")


def counter_in(server):
    names = (Path(f"/proc/{pid}/comm") for pid in sorted(guest_pids(server)))
    return next((name for name in names if read_or_empty(name).strip().isdigit()), None)


def test_the_gateway_ends_with_a_server_that_has_no_sandbox(own_server, create):
    guest, (gateway,) = create(own_server), gateway_pids(own_server)
    guest.sandbox.kill()
    own_server.stop()
    wait_for(lambda: not alive(gateway), "the gateway to end")


def test_the_gateway_is_unprivileged(server, create):
    assert create().tcp(COM, ECHO) == "ok"
    (gateway,) = gateway_pids(server)
    for thread in Path(f"/proc/{gateway}/task").iterdir():
        status = {name: values for name, *values in map(str.split, (thread / "status").read_text().splitlines())}
        assert "0" not in status["Uid:"] + status["Gid:"] + status["Groups:"]
        assert [int(status[name][0], 16) for name in ("CapPrm:", "CapEff:", "CapAmb:")] == [0, 0, 0]
        assert status["NoNewPrivs:"] == ["1"]


def test_the_hosts_network_is_never_changed(lab, create):
    def host_network():
        commands = "nft list ruleset; ip rule; ip route show table all; ip -brief address; sysctl -a -r '^net\\.'"
        return [line for line in lab.host.run(["sh", "-ec", commands]).splitlines() if "conntrack_count" not in line]

    before = host_network()
    with lab.server() as server:
        assert_policy_holds(create(server, network=POLICY))
        assert create(server).tcp(COM, ECHO) == "ok"
        assert host_network() == before
    assert host_network() == before


def test_a_change_judges_plain_http_by_its_latest_host(create):
    guest = create(network=only("a.example.com", "b.example.com"))
    assert guest.lookup("b.example.com") == [COM]
    flow = guest.flow("a.example.com", HTTP)
    assert [guest.ask(flow, name)["host"] for name in ("a.example.com", "b.example.com")]
    guest.sandbox.update_network(only("a.example.com"))
    assert guest.receive(flow) == "reset"
