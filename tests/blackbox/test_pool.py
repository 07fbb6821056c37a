"""The pool that holds all disks: it grows, and when it cannot, nothing is lost."""

import json
import os
import subprocess

import pytest

from tests.blackbox.state import fill_pool
from tests.blackbox.wire import GIB, MIB, Box, alcove, refusal, settles
from tests.harness import Server, wait_for


def image_of(server):
    image = server.data_dir / "pool.img"
    if not image.exists():
        pytest.skip("the data directory is on btrfs, and is the pool itself")
    return image


def test_pool_grows_ahead_of_need_and_stays_preallocated(own_server):
    image = image_of(own_server)
    assert image.stat().st_size == 4 * GIB
    box = Box(own_server)
    box.output("dd if=/dev/zero of=/fill bs=1M count=1100 conv=fsync")
    wait_for(lambda: "the pool has grown to 8192 MiB" in own_server.log.read_text(), "the pool to grow")
    pool = os.statvfs(own_server.data_dir / "pool")
    assert pool.f_blocks * pool.f_frsize == image.stat().st_size == 8 * GIB
    assert image.stat().st_blocks * 512 >= 8 * GIB
    assert box.output("stat -c %s /fill") == str(1100 * MIB)


def test_the_operator_grows_the_pool_and_shrinks_it_under_a_sandbox():
    def pool(*arguments):
        return alcove("pool", *arguments, "--data-dir", server.data_dir, "--json")

    with Server("host: {max_pool_mib: 7168}") as server, Box(server) as box:
        image = image_of(server)
        assert json.loads(pool("grow", "6.5GiB").stdout)["size_mib"] == 6656
        assert image.stat().st_blocks * 512 >= image.stat().st_size == 6656 * MIB
        for size, words in [("5G", "6656 MiB already"), ("8G", "only 7168 MiB"), ("7000", "a size with a unit")]:
            assert words in pool("grow", size).stderr

        # Preallocated blocks push the sandbox's beyond where the pool will end.
        filler = server.data_dir / "pool/filler"
        subprocess.run(["fallocate", "--length", "4G", filler], check=True)
        digest = box.output("head -c 20M /dev/urandom | tee /kept | sha256sum; sync /kept")
        filler.unlink()
        assert json.loads(pool("shrink").stdout)["size_mib"] == json.loads(pool("show").stdout)["size_mib"] < 4500
        assert image.stat().st_blocks * 512 >= image.stat().st_size < 4500 * MIB
        assert box.post("pause", memory=False).status == 204
        server.stop()
        server.start()
        assert box.post("connect", timeout=60).status == 201
        assert box.output("sha256sum </kept") == digest


def test_writes_elsewhere_on_the_host_do_not_count_against_the_pool():
    with Server("host: {max_pool_mib: 1024, queue_seconds: 0}") as server, Box(server) as box:
        with (server.directory / "unrelated").open("wb", buffering=0) as file:
            for _ in range(250):
                file.write(bytes(4 * MIB))
                assert box.upload("/small", bytes(4096)).status == 200
        Box(server).kill()


def test_a_pause_works_when_data_has_taken_all_that_btrfs_had_not_set_aside():
    with Server("host: {max_pool_mib: 4096}") as server, Box(server) as box:
        image_of(server)
        fill_pool(server, leaving=128 * MIB)
        assert [box.post("pause").status, box.post("connect", timeout=60).status] == [204, 201]


def test_writes_that_pass_the_cache_leave_the_reserve():
    with Server("host: {max_pool_mib: 1024}") as server, Box(server) as box:
        image_of(server)
        write = "for n in $(seq 60); do dd if=/dev/zero of=/$n bs=16M count=1 oflag=direct || break; sleep 0.02; done"
        assert "No space left on device" in box.run(write).stderr
        subprocess.run(["sync", "--file-system", server.data_dir / "pool"], check=True)
        pool = os.statvfs(server.data_dir / "pool")
        assert pool.f_bavail * pool.f_frsize > 256 * MIB


@pytest.mark.parametrize("remedy", ["kill", "delete"])
def test_full_pool_refuses_cleanly_and_recovers(remedy):
    def create():
        return server.api("POST", "/v2/sandboxes", {"templateID": "base"})

    with Server("host: {max_pool_mib: 1024, queue_seconds: 0}") as server:
        filler, neighbour = Box(server), Box(server)
        neighbour.upload("/kept", b"whole")
        assert "No space left on device" in filler.run("dd if=/dev/zero of=/fill bs=1M count=1500").stderr
        assert refusal(neighbour.upload("/refused", bytes(MIB)))[0] == 507
        assert refusal(create()) == (503, "the disk pool is full and cannot grow")
        assert image_of(server).stat().st_size == GIB

        if remedy == "kill":
            assert filler.kill() == 204
        else:
            filler.output("sync /fill && rm /fill")
        settles(lambda: create().status, 201)
        settles(lambda: neighbour.upload("/accepted", bytes(MIB)).status, 200)
        assert neighbour.output("sync /kept /accepted && cat /kept") == "whole"
