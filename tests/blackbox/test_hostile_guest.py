"""A guest that answers in envd's place harms only itself."""

import json
import os
import random
import select
from contextlib import ExitStack, contextmanager
from itertools import chain, repeat
from pathlib import Path

import pytest

from tests.blackbox.impostor import CONTROL, EVENTS, TUNNEL, Impostor, deafen
from tests.blackbox.state import SUSPEND_AT_ONCE, Keeper, assert_empties, kill_guests, restart
from tests.blackbox.wire import MIB, Box, Connection, descriptors, frame, head, idle_usage, settles, shell
from tests.harness import Server, resident_bytes, wait_for
from tests.native.client import Client, Sandbox
from tests.native.commands import Session

ENDLESS = 4096  # Pieces of 64 KiB: far more than the server may hold.
OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/connect+json\r\n"


def endless(start, piece):
    def behave(peer):
        connected = [b"\1"] if peer.kind == TUNNEL else []
        peer.send(chain(connected, [start], repeat(piece * (65536 // len(piece)), ENDLESS)))
        peer.stall()

    return behave


BEHAVIOURS = {
    "hangs-up": lambda peer: None,
    "garbage": lambda peer: peer.send_raw([random.Random(peer.kind).randbytes(MIB)]),
    "framed-garbage": lambda peer: peer.send([random.Random(peer.kind).randbytes(MIB)]),
    "empty-frames": lambda peer: peer.send_raw(repeat(bytes(12 << 10), ENDLESS)),
    "endless-head": endless(OK, b"X-More: more\r\n"),
    "endless-continue": endless(b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
    "endless-body": endless(OK + b"Content-Length: 999999999999\r\n\r\n", b"["),
    "endless-frame": endless(OK + b"Content-Length: 999999999999\r\n\r\n\0\xff\xff\xff\xff", b"x"),
    "endless-empty-frames": endless(OK + b"Content-Length: 999999999999\r\n\r\n", frame({})),
    "endless-chunk-size": endless(OK + b"Transfer-Encoding: chunked\r\n\r\n1;", b"x"),
}


@pytest.fixture(scope="module")
def shared_server():
    """A fresh one of VMs boots one before it serves. It gets few CPUs, since it has more workers with over four."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cpus)[:4])
    try:
        with Server() as running:
            with Keeper(running) as first:
                first.pause()  # From now on the template is opened from the data directory.
            yield running
    finally:
        os.sched_setaffinity(0, cpus)


@pytest.fixture
def own_server(shared_server):
    yield shared_server
    assert_empties(shared_server)


def keeper(server, **fields):
    return Keeper(server, timeout=3600, **fields)


@contextmanager
def unharmed(server):
    """A neighbour works meanwhile. The server has not swollen, and holds nothing afterwards."""
    idle = idle_usage(server)
    neighbour = keeper(server)
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Forgets the peak so far.
    before = resident_bytes(server.process.pid, "VmHWM")
    yield neighbour
    neighbour.assert_whole()
    assert resident_bytes(server.process.pid, "VmHWM") - before < 64 * MIB
    assert_empties(server)
    settles(server.slots, set())
    settles(lambda: max(descriptors(server), idle["descriptors"]), idle["descriptors"])


def ask_everything(box, stack):
    """One request of each kind that reaches a guest, from clients that read nothing."""
    client = Client(box.server)
    native = Sandbox(client, client.get("/v1/sandboxes?metadata.role=hostile")["data"][0]["id"])
    as_json = {**client.authorization, "Content-Type": "application/json"}
    session = Session(native, "/commands", {"command": ["true"]})
    requests = [
        head("GET", "/files?path=/kept", box.headers),
        head("GET", "/", {"E2b-Sandbox-Id": box.id, "E2b-Sandbox-Port": 8000}),
        head("POST", f"{native.path}/files:stat", as_json, b'{"path": "/"}'),
        head("POST", f"{native.path}/files:read", as_json, b'{"path": "/kept", "length": 100}'),
        head("GET", f"{native.path}/processes", client.authorization),
        head("GET", f"/v1/sessions/{session.id}/events", {**session.authorization, "Accept": "text/event-stream"}),
    ]
    connections = [box.stream("Start", shell("true")), *(Connection(box.server, request) for request in requests)]
    return [stack.enter_context(connection) for connection in connections]


def answered(connection):
    return bool(select.select([connection.socket], [], [], 0)[0])


@pytest.mark.parametrize("behaviour", BEHAVIOURS)
def test_nonsense_ends_only_its_own_requests(own_server, behaviour):
    with unharmed(own_server) as neighbour, ExitStack() as stack:
        box = keeper(own_server, metadata={"role": "hostile"})
        stack.enter_context(Impostor(box, BEHAVIOURS[behaviour]))
        connections = ask_everything(box, stack)
        settles(lambda: list(map(answered, connections)), [True] * len(connections))
        statuses = [connection.read_head().status for connection in connections]
        assert set(statuses) <= {200, 502, 503} and statuses[3:6] == [503] * 3, statuses
        neighbour.assert_whole()
        box.pause()
        assert box.post("connect", timeout=300).status == 201
        assert box.kill() == 204


def test_endless_events_are_read_slowly_and_few_are_kept(own_server):
    line = json.dumps({"log": {"level": "error", "message": "x" * 1000, "fields": {}}}).encode() + b"\n"

    def behave(peer):
        if peer.kind == EVENTS:
            peer.send(repeat(line * 64, ENDLESS))
        peer.send([b"{}\n"])

    with unharmed(own_server):
        box = keeper(own_server)
        with Impostor(box, behave) as impostor:
            box.pause()
            assert box.post("connect", timeout=300).status == 201
            settles(lambda: len(box.log("error")), 1000)
            assert EVENTS in impostor.kinds and EVENTS not in [peer.kind for peer in impostor.finished]
            assert box.kill() == 204


def test_silence_holds_up_no_kill_and_no_restart(own_server):
    with unharmed(own_server) as neighbour, ExitStack() as stack:
        box = keeper(own_server, metadata={"role": "hostile"})
        impostor = stack.enter_context(Impostor(box, lambda peer: peer.stall()))
        restart(own_server)
        before = len(impostor.kinds)
        connections = ask_everything(box, stack)
        wait_for(lambda: len(impostor.kinds) >= before + len(connections), "every request to arrive")
        neighbour.assert_whole()
        assert box.kill() == 204
        settles(lambda: list(map(answered, connections)), [True] * len(connections))


def begin_waking(box):
    return Connection(
        box.server, head("POST", f"{box.path}/connect", {"X-API-Key": box.server.key}, b'{"timeout": 300}')
    )


def test_silent_guests_do_not_keep_the_workers_from_others(own_server):
    """They are all waited for at once, and there are more of them than there are workers that start sandboxes."""

    def stall_once_paused(peer):
        if peer.kind == CONTROL and b'"open"' in peer.input.readline():
            stalled.add(peer)
            peer.stall()
            stalled.remove(peer)
        peer.send([b"{}\n"])

    stalled = set()
    with unharmed(own_server), ExitStack() as stack:
        boxes = [keeper(own_server) for _ in range(12)]
        for box in boxes:
            stack.enter_context(Impostor(box, stall_once_paused))
            box.pause()
        for box in boxes:
            stack.enter_context(begin_waking(box))
        wait_for(lambda: len(stalled) == len(boxes), "all of them to be waited for")
        assert Box(own_server).output("echo fine") == "fine"


@pytest.mark.firecracker_only
def test_deaf_guests_do_not_keep_the_workers_from_others(own_server):
    """A restore waits for envd to take a connection. There are as many of these as workers that restore."""
    restart(own_server, SUSPEND_AT_ONCE)
    honest, *deaf = boxes = [keeper(own_server) for _ in range(5)]
    for box in deaf:
        deafen(box)
    for box in boxes:
        box.pause()
    settles(lambda: {box.stored() for box in boxes}, {"suspended"})
    settles(own_server.slots, set())
    with ExitStack() as stack:
        waking = [stack.enter_context(begin_waking(box)) for box in deaf]
        wait_for(lambda: len(own_server.jails()) == len(deaf), "all of them to be waited for")
        honest.assert_wakes()
        assert not any(map(answered, waking))
        kill_guests(own_server)
    assert_empties(own_server)
    restart(own_server)
