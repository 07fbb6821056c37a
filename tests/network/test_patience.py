"""What takes long. It starts before all other tests and is looked at after them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox

from tests.harness import wait_for
from tests.lab import Request, plan
from tests.native.client import Client
from tests.native.commands import command
from tests.network.guest import Guest, only, rules
from tests.network.probe import head

SECONDS = 90
QUIET = plan.MANY[50]


@pytest.fixture(scope="session")
def waiting(lab):
    """A guest on a server that no other test disturbs, and its flows."""
    network = only("*.example.com", plan.ORG, QUIET, rules=rules({"slow.example.com": {"X-Key": "value"}}))
    with lab.server() as server:
        guest, mark = Guest(server, Sandbox.create(network=network, timeout=3600, **server.sdk_options)), lab.mark()
        guest.install(lab)
        flows = {
            "intercepted": guest.flow("slow.example.com", plan.HTTPS, tls="slow.example.com"),
            "plain": guest.flow("slow.example.com", plan.HTTP),
            "idle": guest.flow(plan.ORG),
            "unproved": guest.flow("slow.example.com", plan.BANNER),
            "datagrams": guest.flow(QUIET, udp=True),
        }
        assert guest.echo(flows["datagrams"]) == "ok"
        for name in ("intercepted", "plain"):
            guest.send(flows[name], head("slow.example.com", f"/slow/{SECONDS}"))
        wait_for(lambda: len(lab.since(mark, Request)) == 2, "the requests to arrive")
        yield guest, flows


@pytest.fixture(scope="session")
def unserved(lab):
    """The refusal to come of a command whose sandbox cannot wake, since another has the only place."""
    with lab.server("host: {max_sandboxes: 1, queue_seconds: 50}") as server, ThreadPoolExecutor() as pool:
        client = Client(server)
        box = client.create(auto_lifecycle={"wake": {"on": ["command"]}})
        box.do("suspend")
        client.create()
        yield pool.submit(command(box, "true").refusal)


def quiet_sockets(lab):
    return lab.host.run(["ss", "-Hun", "dst", QUIET])


@pytest.mark.first
def test_the_long_waits_begin(lab, waiting, unserved):
    assert quiet_sockets(lab) and not unserved.done()


@pytest.mark.last
def test_a_command_gives_up_on_a_sandbox_that_does_not_wake(unserved):
    assert unserved.result() == (503, "not_ready", True)


@pytest.mark.last
def test_an_answer_may_take_90_seconds(waiting):
    guest, flows = waiting
    assert guest.reply(flows["intercepted"], SECONDS + 30)["headers"]["x-key"] == "value"
    assert guest.reply(flows["plain"])["host"] == "slow.example.com"
    assert guest.echo(flows["idle"]) == "ok"


@pytest.mark.last
def test_a_connection_that_never_proves_its_name_is_reset(waiting):
    guest, flows = waiting
    assert guest.receive(flows["unproved"]) == "reset"
    guest.await_event("egress_denied", f"{plan.COM}:{plan.BANNER}")


@pytest.mark.last
def test_a_silent_udp_flow_ends_and_can_begin_again(lab, waiting):
    guest, flows = waiting
    wait_for(lambda: not quiet_sockets(lab), "the flow to end", 150)
    assert guest.echo(flows["datagrams"]) == "ok"
