"""Each limit holds, and envd and the neighbours live through it. Every load ends by itself, limit or no limit."""

import os

import pytest

from tests.blackbox.wire import MIB, Box, refusal, settles, shell
from tests.harness import Server, wait_for

# The kernel counts threads as it does processes, and these cost far less.
FILL_WITH_THREADS = r"""
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
static void *rest(void *unused) { sleep(60); return 0; }
int main(void)
{
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    for (int count = 0; count < 5000 && pthread_create(&thread, &small, rest, 0) == 0; count++)
        continue;
    fclose(fopen("/tmp/full", "w"));
    sleep(60);
}
"""


@pytest.fixture(scope="module")
def small():
    with Server("sandbox: {cpus: 1, memory_mib: 128, disk_mib: 64, processes: 32}") as server:
        yield server


@pytest.fixture
def limited(small):
    with Box(small) as neighbour, Box(small) as box:
        pid = neighbour.start("sleep 300")
        yield box
        assert neighbour.pids() == [pid]
        assert neighbour.output("head -c 8M /dev/zero >/file && echo fine") == "fine"


def test_configured_size_is_reported(limited):
    info = limited.info()
    assert (info["cpuCount"], info["memoryMB"], info["diskSizeMB"]) == (1, 128, 64)


def test_memory(limited):
    bystander = limited.start("sleep 300")
    assert limited.python("print(len(b'x' * (64 << 20)))") == str(64 * MIB)
    assert limited.run("""exec python3 -c "b'x' * (256 << 20)" """).end["status"] == "signal: killed"
    assert limited.pids() == [bystander]


def test_memory_taken_by_many_processes_each_smaller_than_the_limit(limited):
    hog = "import time; held = b'x' * (30 << 20); time.sleep(2)"
    result = limited.run(f'for n in 1 2 3 4 5 6 7 8; do python3 -c "{hog}" || echo killed & done; wait')
    assert "killed" in result.stdout
    assert limited.output("echo alive") == "alive"


def test_shared_memory_cannot_starve_envd(limited):
    assert "No space left on device" in limited.run("head -c 256M /dev/zero >/dev/shm/fill").stderr
    assert limited.output("stat -c %s /dev/shm/fill") == str(64 * MIB)


def test_system_v_memory_cannot_starve_the_sandbox(limited):
    """A segment outlives its maker, so the OOM killer frees none. They must be refused before they fill the limit."""
    program = """
import ctypes
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
for _ in range(32):
    if (segment := libc.shmget(0, 8 << 20, 0o600)) < 0:
        print("refused")
        break
    ctypes.memset(libc.shmat(segment, None, 0), 1, 8 << 20)
"""
    assert limited.python(program) == "refused"
    assert limited.python("print(len(b'x' * (16 << 20)))") == str(16 * MIB)


@pytest.mark.parametrize("cpus", sorted({1, min(2, len(os.sched_getaffinity(0)))}))
def test_cpus(small, cpus):
    widen = "import os; os.sched_setaffinity(0, range(1024)); print(len(os.sched_getaffinity(0)), os.cpu_count())"
    with Box(small, cpuCount=cpus) as box:
        assert box.output("nproc") == str(cpus)
        assert box.python(widen) == f"{cpus} {cpus}"


@pytest.mark.parametrize(("which", "limit"), [("small", 32), ("server", 4096)])
def test_processes(request, which, limit):
    server = request.getfixturevalue(which)
    with Box(server, memoryMB=1024) as box, Box(server) as neighbour:
        box.upload("/fill.c", FILL_WITH_THREADS.encode())
        box.output("cc -pthread -o /fill /fill.c")
        pid = box.start("exec /fill")
        wait_for(lambda: box.download("/tmp/full").status == 200, "the limit")
        counts = [box.download(f"/sys/fs/cgroup/{place}pids.current") for place in ("", "pids/")]
        assert [int(count.body) for count in counts if count.status == 200] == [limit]

        with box.stream("Start", shell("true")) as connection:
            assert next(connection.frames())[1]["error"]["code"] == "resource_exhausted"
        assert box.upload("/note", b"files still work").status == 200
        assert neighbour.output("echo fine") == "fine"
        assert box.call("SendSignal", {"process": {"pid": pid}, "signal": "SIGNAL_SIGKILL"}).status == 200
        assert box.output("echo again") == "again"


def test_disk(limited):
    assert "No space left on device" in limited.run("head -c 128M /dev/zero >/fill").stderr
    assert 48 * MIB < int(limited.output("stat -c %s /fill")) < 64 * MIB
    assert refusal(limited.upload("/upload", bytes(4 * MIB)))[0] == 507
    assert limited.download("/upload").status == 404
    limited.output("rm /fill")
    settles(lambda: limited.upload("/upload", bytes(4 * MIB)).status, 200)
