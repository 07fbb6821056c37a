"""Snapshots and forks: copies of a sandbox that runs on."""

import hashlib
import io
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox, SandboxException

from tests.harness import Server, wait_for

MIB = 2**20


@pytest.fixture
def name():
    return f"snap-{uuid.uuid4().hex}"


@pytest.fixture
def fork():
    """Sandbox.fork, for children that must all start, and that end with the test."""
    children = []

    def fork_some(parent, **options):
        made = parent.fork(timeout=300, **options)
        children.extend(child for child in made if isinstance(child, Sandbox))
        assert [child for child in made if not isinstance(child, Sandbox)] == []
        return made

    yield fork_some
    for child in children:
        child.kill()


def pages(paginator):
    found = []
    while paginator.has_next:
        found.append([snapshot.snapshot_id for snapshot in paginator.next_items()])
    return found


@pytest.mark.parametrize("mode", ["full", "filesystem"])
def test_a_snapshot_is_a_template_that_outlives_its_source(request, create, keeper, mode):
    if mode == "full":
        request.getfixturevalue("criu")
    source = create(cpu_count=1, memory_mb=512)
    kept = keeper(source)
    source.files.write("note", "before")
    snapshot = source.create_snapshot(mode=mode)
    assert snapshot.names == [] and snapshot.snapshot_id.endswith(":default")
    source.files.write("note", "after")
    assert kept.lives_in(source)
    source.kill()

    for number in range(2):
        before = time.time()
        copy = create(template=snapshot.snapshot_id, envs={"N": str(number)})
        assert before <= float(copy.commands.run("date +%s.%N").stdout) <= time.time()
        assert copy.commands.run("echo $(cat note) $N $(nproc) $E2B_SANDBOX_ID").stdout.split() == [
            "before",
            str(number),
            "1",
            copy.sandbox_id,
        ]
        assert copy.get_info().memory_mb == 512
        assert kept.lives_in(copy) == (mode == "full")
        copy.files.write("note", "the copy's own")


def test_names_tags_paging_and_deletion(create, name):
    source = create()
    made = []
    for text, reference in [("old", name), ("tagged", f"{name}:v1.0"), ("new", name.upper()), ("unnamed", None)]:
        source.files.write("note", text)
        made.append(source.create_snapshot(reference, mode="filesystem"))
    old, tagged, new, unnamed = (snapshot.snapshot_id for snapshot in made)
    assert (old, tagged, new) == (f"default/{name}:default", f"default/{name}:v1.0", old)
    assert made[1].names == [tagged]

    assert pages(source.list_snapshots()) == [[unnamed, new, tagged]]
    assert pages(source.list_snapshots(limit=2)) == [[unnamed, new], [tagged]]
    assert pages(Sandbox.list_snapshots(name=name)) == [[new, tagged]]
    assert pages(Sandbox.list_snapshots(name=f"{name}:v1.0")) == [[tagged]]
    assert pages(Sandbox.list_snapshots(name=f"{name}:absent")) == [[]]

    copies = [create(template=reference) for reference in (name, tagged)]
    assert [copy.files.read("note") for copy in copies] == ["new", "tagged"]
    assert pages(copies[0].list_snapshots()) == [[]]
    copies[0].kill()
    copies[1].pause()
    with pytest.raises(SandboxException, match=f"sandbox {copies[1].sandbox_id} uses it"):
        Sandbox.delete_snapshot(new)
    copies[1].kill()

    assert (Sandbox.delete_snapshot(new), Sandbox.delete_snapshot(new)) == (True, False)
    assert pages(source.list_snapshots()) == [[unnamed]]
    with pytest.raises(SandboxException, match="not found"):
        create(template=tagged)
    assert Sandbox.delete_snapshot(unnamed) is True


@pytest.mark.parametrize("bad", ["base", "other/name", "two words", "name:"])
def test_a_bad_name_makes_no_snapshot(sandbox, bad):
    with pytest.raises(SandboxException, match=f"400.*'{bad}'"):
        sandbox.create_snapshot(bad)
    assert pages(sandbox.list_snapshots()) == [[]]


@pytest.mark.usefixtures("criu")
def test_ten_forks_have_the_memory_and_an_identity_of_their_own(server, sandbox, fork, keeper):
    kept = keeper(sandbox)
    sandbox.files.write("note", "parent")
    children = fork(sandbox, count=10)
    family = [sandbox, *children]
    details = [server.api("GET", f"/sandboxes/{member.sandbox_id}").json for member in family]
    assert len({detail["sandboxID"] for detail in details}) == 11
    assert len({detail["envdAccessToken"] for detail in details}) == 11
    assert len({member.commands.run("hostname").stdout for member in family}) == 11
    assert kept.lives_in(sandbox)
    route = {"E2b-Sandbox-Id": children[0].sandbox_id, "E2b-Sandbox-Port": "49983"}
    for detail, status in [(details[0], 401), (details[1], 200)]:
        headers = route | {"X-Access-Token": detail["envdAccessToken"]}
        assert server.request("GET", "/files?path=note", headers=headers).status == status

    sandbox.kill()
    for child in children:
        assert child.commands.run("echo $(cat note) $E2B_SANDBOX_ID").stdout == f"parent {child.sandbox_id}\n"
        child.files.write("note", "changed")
        assert kept.lives_in(child)
    [grandchild] = fork(children[0])
    children[0].kill()
    assert kept.lives_in(grandchild)


@pytest.mark.usefixtures("criu")
@pytest.mark.heavy
@pytest.mark.one_host("it starts a server of its own")
def test_a_hundred_forks_come_from_one_moment():
    with Server("sandbox:\n  memory_mib: 128\n") as server:
        parent = Sandbox.create(**server.sdk_options)
        parent.commands.run("echo $RANDOM$RANDOM >/dev/shm/value")
        value = parent.files.read("/dev/shm/value")
        # The SDK asks for 20 at most.
        reply = server.api("POST", f"/sandboxes/{parent.sandbox_id}/fork", {"count": 100, "timeout": 300})
        assert (reply.status, [result for result in reply.json if "error" in result]) == (201, [])
        ids = {result["sandbox"]["sandboxID"] for result in reply.json}
        assert [Sandbox.connect(id_, **server.sdk_options).files.read("/dev/shm/value") for id_ in ids] == [value] * 100
        logs = server.api("GET", f"/v2/sandboxes/{parent.sandbox_id}/logs").json["logs"]
        assert [entry["message"] for entry in logs].count("Memory and disk saved") == 1


def test_a_client_attached_to_the_source_loses_no_output(sandbox, fork):
    script = "n=0; until [ -e stop ]; do echo $((n += 1)); sleep 0.002; done; echo $n >count"
    command = sandbox.commands.run(script, background=True, timeout=0)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(command.wait)
        try:
            fork(sandbox)
            sandbox.create_snapshot()
        finally:
            sandbox.files.write("stop", "")
    count = int(sandbox.files.read("count"))
    assert count > 0 and result.result().stdout.split() == [str(n) for n in range(1, count + 1)]


def test_an_upload_to_the_source_goes_on_through_a_fork(sandbox, fork):
    content = random.randbytes(16 * MIB)
    children = []

    def received():
        return int(sandbox.commands.run("du -sb /code | cut -f1").stdout)

    def fork_when_under_way():
        wait_for(lambda: received() > MIB, "the upload to be under way")
        assert received() < len(content)
        children.extend(fork(sandbox))

    class ForkingHalfway(io.BytesIO):
        def read(self, size=-1):
            if not children and self.tell() >= len(content) // 2:
                pool.submit(fork_when_under_way).result()
            return super().read(size)

    with ThreadPoolExecutor() as pool:
        sandbox.files.write("/code/big", ForkingHalfway(content), use_octet_stream=True, request_timeout=120)
    assert sandbox.commands.run("sha256sum </code/big").stdout.split()[0] == hashlib.sha256(content).hexdigest()
    [child] = children
    child.files.write("/code/big", "the child's own")
    assert child.files.read("/code/big") == "the child's own"


@pytest.mark.container_only("a VM needs no CRIU")
@pytest.mark.one_host("it starts a server of its own")
def test_without_criu_a_pause_keeps_memory_and_copies_hold_the_disk(keeper):
    with Server("snapshots:\n  criu: none\n  suspend_after_seconds: 0\n") as server:
        source = Sandbox.create(**server.sdk_options)
        kept = keeper(source)
        source.files.write("note", "kept")
        source.pause()
        source.connect()
        snapshot = source.create_snapshot()
        assert [entry["memory"] for entry in server.api("GET", "/snapshots").json] == [False]
        for copy in (*source.fork(timeout=300), Sandbox.create(snapshot.snapshot_id, **server.sdk_options)):
            assert (copy.files.read("note"), kept.lives_in(copy)) == ("kept", False)
        assert kept.lives_in(source)
