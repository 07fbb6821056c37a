"""A damaged snapshot is found out before it is used, and costs no more than the damaged part."""

import os
import shutil

import pytest

from tests.blackbox.state import (
    EVICT_AT_ONCE,
    SUSPEND_AT_ONCE,
    Keeper,
    assert_empties,
    need_criu,
    restart,
    stored_objects,
)
from tests.blackbox.wire import refusal, settles
from tests.harness import Server


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def alter(path, place=0.5):
    with path.open("r+b") as file:
        offset = file.seek(int((path.stat().st_size - 1) * place))
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


any_damage = pytest.mark.parametrize("damage", [truncate, alter, os.unlink], ids=lambda damage: damage.__name__)


def largest(paths):
    return max(paths, key=lambda path: path.stat().st_size)


def local(box, pattern):
    return largest(box.snapshot_directory().glob(pattern))


@pytest.fixture(scope="module")
def eager_server():
    with Server(SUSPEND_AT_ONCE) as server:
        need_criu(server)
        yield server


@pytest.fixture
def box(eager_server):
    """Suspended, with a copy in the pool and one in object storage."""
    box = Keeper(eager_server)
    box.pause()
    settles(box.stored, "suspended")
    box.await_storage()
    yield box
    assert_empties(eager_server)


def assert_refused(box, **fields):
    status, message = refusal(box.post("connect", timeout=300, **fields))
    assert status == 500
    assert message.startswith(f"make the disk: snapshot {box.stored('snapshot')} is damaged: ")
    assert (box.stored(), box.info()["state"], box.server.slots()) == ("suspended", "paused", set())


@any_damage
@pytest.mark.parametrize("pattern", ["pages-*", "pstree.img", "disk"])
def test_damaged_local_copy_is_fetched_again(box, pattern, damage):
    path = local(box, pattern)
    damage(path)
    box.assert_wakes()
    assert f"snapshot {path.parent.name}: fetching it again, since its file '{path.name}'" in box.server.log.read_text()


@any_damage
def test_whole_disk_starts_though_both_copies_of_memory_are_damaged(box, damage):
    damage(local(box, "pages-*"))
    damage(largest(stored_objects(box.server)))
    assert_refused(box)
    assert box.post("connect", timeout=300, memory=False).status == 201
    box.assert_whole(memory=False)


def test_disk_that_is_damaged_in_both_copies_never_starts(box):
    alter(local(box, "disk"))
    for path in stored_objects(box.server):
        truncate(path)
    assert_refused(box)
    assert_refused(box, memory=False)


@any_damage
@pytest.mark.parametrize("kind", ["pack", "index"])
def test_damaged_object_is_refused_until_it_is_mended(own_server, kind, damage):
    need_criu(own_server)
    box = Keeper(own_server)
    box.pause()
    restart(own_server, EVICT_AT_ONCE)
    box.await_storage(evicted=True)
    path = largest(own_server.data_dir.glob(f"storage/*/*.{kind}"))
    backup = shutil.copy2(path, own_server.directory)
    damage(path)
    assert_refused(box)
    assert os.listdir(own_server.data_dir / "pool/snapshots") == []
    shutil.copy2(backup, path)
    box.assert_wakes()
    assert_empties(own_server)


def test_whole_disk_starts_though_the_only_copy_of_memory_is_damaged(box):
    shutil.rmtree(box.snapshot_directory())
    alter(largest(stored_objects(box.server)), place=0.9)  # The disk comes early in a pack, and memory after it.
    assert_refused(box)
    assert box.post("connect", timeout=300, memory=False).status == 201
    box.assert_whole(memory=False)
