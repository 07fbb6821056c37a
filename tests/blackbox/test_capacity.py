"""At each of the host's limits a create waits a little and is then refused, and running sandboxes are unharmed."""

import resource
from contextlib import ExitStack

from tests.blackbox.state import Keeper, assert_empties, fill_pool, need_criu, query
from tests.blackbox.wire import MIB, Box, Connection, create_request, head, listed, refusal, settles, shell
from tests.harness import Server, wait_for
from tests.native import building
from tests.native.client import Client, expect

LINE = 256


def waiting(server, state="creating"):
    pages, path = [], f"/v1/sandboxes?state={state}&limit=100"
    while not pages or pages[-1]["next_cursor"]:
        pages.append(Client(server).get(path + (f"&cursor={pages[-1]['next_cursor']}" if pages else "")))
    return sum(len(page["data"]) for page in pages)


def join_the_line(server, stack, request=None, state="creating"):
    before = waiting(server, state)
    connection = stack.enter_context(Connection(server, request or create_request(server)))
    settles(lambda: waiting(server, state), before + 1)
    return connection


def test_places_go_to_those_who_wait_in_their_order():
    with Server("host: {max_sandboxes: 1, queue_seconds: 50}") as server, ExitStack() as stack:
        resting = Keeper(server)
        resting.pause(memory=False)
        first = Box(server)
        wake = head("POST", f"{resting.path}/connect", {"X-API-Key": server.key}, b'{"timeout": 300}')
        second, third = join_the_line(server, stack, wake, "starting"), join_the_line(server, stack)
        assert first.output("echo fine") == "fine"

        first.kill()
        assert second.reply().status == 201
        resting.assert_whole(memory=False)
        assert waiting(server) == 1
        resting.kill()
        assert [third.reply().json["sandboxID"]] == listed(server)


def test_a_kill_does_not_wait_behind_wakes():
    with Server("host: {max_sandboxes: 1, queue_seconds: 50}") as server, ExitStack() as stack:
        resting = Keeper(server)
        resting.pause(memory=False)
        Box(server)
        wake = head("POST", f"{resting.path}/connect", {"X-API-Key": server.key}, b'{"timeout": 300}')
        first = join_the_line(server, stack, wake, "starting")
        for _ in range(10):
            stack.enter_context(Connection(server, wake))
        assert resting.kill() == 204
        assert first.reply().status == 429


def test_a_create_whose_client_has_left_leaves_the_line():
    with Server("host: {max_sandboxes: 1, queue_seconds: 50}") as server, Box(server):
        with ExitStack() as stack:
            join_the_line(server, stack)
        settles(lambda: waiting(server), 0)


def test_the_wait_ends_in_a_refusal():
    with Server("host: {max_sandboxes: 1, queue_seconds: 1}") as server, Box(server) as box:
        with Connection(server, create_request(server)) as connection:
            assert refusal(connection.reply()) == (429, "the limit of 1 sandboxes is reached")
        assert listed(server) == [box.id]


def test_each_child_of_a_fork_waits_for_a_place_of_its_own():
    with Server("host: {max_sandboxes: 2, queue_seconds: 50}") as server:
        need_criu(server)
        parent, other = Keeper(server), Box(server)
        fork = head("POST", f"{parent.path}/fork", {"X-API-Key": server.key}, b'{"count": 2, "timeout": 300}')
        with Connection(server, fork) as connection:
            settles(lambda: waiting(server), 2)
            parent.assert_whole()
            other.kill()
            settles(lambda: waiting(server), 1)
            parent.kill()
            for child in expect(connection.reply(), 201):
                parent.copy_at(child["sandbox"]).assert_whole()
        assert_empties(server)


def test_a_fork_and_a_build_that_get_no_place_leave_nothing():
    full = "the limit of 1 sandboxes is reached"
    with Server("host: {max_sandboxes: 1, queue_seconds: 1}") as server:
        client, parent = Client(server), Keeper(server)
        job = expect(building.submit(client, building.enter(client)), 202)
        assert expect(parent.post("fork"), 201) == [{"error": {"code": 429, "message": full}}]
        assert full in str(building.follow(client, job)["error"])
        assert listed(server) == [parent.id]
        parent.assert_whole()
        assert_empties(server)


def test_a_build_waits_for_a_place():
    with Server("host: {max_sandboxes: 1, queue_seconds: 50}") as server:
        client, box = Client(server), Box(server)
        name = building.enter(client)
        job = expect(building.submit(client, name), 202)
        wait_for(lambda: "[finalize]" in str(client.get(f"{building.ADMIN}/{name}/builds/{job['job_id']}")), "its boot")
        assert query(server, "SELECT id FROM sandboxes") == [box.id]
        box.kill()
        assert building.follow(client, job)["state"] == "succeeded"
        assert Box(server, templateID=name).output("echo fine") == "fine"


def test_the_line_is_bounded_and_a_stop_does_not_wait_for_it():
    with Server("host: {max_sandboxes: 1, queue_seconds: 50}") as server, ExitStack() as stack:
        box = Keeper(server)
        line = [stack.enter_context(Connection(server, create_request(server))) for _ in range(LINE)]
        settles(lambda: waiting(server), LINE)
        with Connection(server, create_request(server)) as one_more:
            assert one_more.reply().status == 429
        assert waiting(server) == LINE

        assert server.stop() == 0
        assert line[0].reply().status == 429
        server.start()
        assert listed(server) == [box.id]
        box.assert_whole()


def test_a_create_waits_for_room_in_the_pool():
    with Server("host: {max_pool_mib: 1024, queue_seconds: 50}") as server, ExitStack() as stack:
        Box(server)
        ballast = fill_pool(server, leaving=400 * MIB)
        wait_for(lambda: "the disk pool is full" in server.log.read_text(), "the server to notice")
        assert server.request("GET", "/ready").json["status"] == "pool_full"
        connection = join_the_line(server, stack)
        ballast.unlink()
        assert connection.reply().status == 201


def test_the_last_descriptors_are_kept_for_running_sandboxes():
    with Server("host: {queue_seconds: 1, memory_overcommit: 1024}") as server, ExitStack() as stack:
        box = Keeper(server)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (260, 260))
        replies = []
        while all(reply.status == 201 for reply in replies):
            assert len(replies) < 260
            burst = [Connection(server, create_request(server)) for _ in range(8)]
            replies += [stack.enter_context(connection).reply() for connection in burst]
            stack.close()
        refusals = {refusal(reply) for reply in replies if reply.status != 201}
        assert refusals == {(503, "the server has too few file descriptors left: raise its limit")}

        box.pause()
        box.assert_wakes()
        assert_empties(server)
        assert Box(server).output("echo fine") == "fine"


def test_a_sandbox_that_floods_takes_down_no_neighbour():
    """Each flood ends by itself."""
    cpu, forks, disk = [
        "for n in 1 2 3 4; do timeout 60 sh -c 'while :; do :; done' & done; wait",
        "for n in $(seq 200); do timeout 60 sleep 60 & done 2>/dev/null; wait",
        "timeout 60 sh -c 'while :; do head -c 128M /dev/zero >/fill || echo >/dev/shm/full; rm /fill; done'",
    ]
    with Server("sandbox: {memory_mib: 128, disk_mib: 64, processes: 64}") as server:
        neighbour, flooder = Keeper(server), Box(server)
        with flooder.stream("Start", shell("timeout 60 yes")) as unread:
            next(unread.frames())
            flooder.start(cpu)
            flooder.start(disk)
            wait_for(lambda: flooder.download("/dev/shm/full").status == 200, "its disk to fill")
            flooder.start(forks)
            events = (f"/sys/fs/cgroup/{place}pids.events" for place in ("", "pids/"))
            path = next(path for path in events if flooder.download(path).status == 200)
            wait_for(lambda: not flooder.download(path).body.startswith(b"max 0"), "forks to be refused")

            neighbour.write()
            neighbour.pause()
            neighbour.assert_wakes()
            assert Box(server).output("echo fine") == "fine"
            assert flooder.kill() == 204
        assert_empties(server)
