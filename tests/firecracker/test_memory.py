"""A value that is only in memory comes back, and what must not come back with it does not."""

import json
import signal
import time

import pytest

from tests.blackbox.state import EVICT_AT_ONCE, SUSPEND_AT_ONCE, assert_tidy, kill_guests, query, restart
from tests.blackbox.wire import Box, refusal, settles
from tests.firecracker.support import suspend, vm_pid
from tests.harness import wait_for

pytestmark = pytest.mark.firecracker_only

IDENTITY = "echo $SRANDOM$SRANDOM $(</proc/sys/kernel/random/boot_id) $HOSTNAME $E2B_SANDBOX_ID"
CLOCK_ERROR = 2  # Seconds. The time of day is old by the time it has reached the guest.


def assert_clock_is_right(box):
    before = time.time()
    assert before - CLOCK_ERROR <= float(box.output("echo $EPOCHREALTIME")) <= time.time() + CLOCK_ERROR


def let_the_clock_run_on():
    later = time.time() + 3 * CLOCK_ERROR
    wait_for(lambda: time.time() > later, "a clock that stands still to be clearly wrong")


def assert_nothing_in_common(boxes):
    identities = [box.output(IDENTITY).split() for box in boxes]
    assert [identity[3] for identity in identities] == [box.id for box in boxes]
    for values in zip(*identities, strict=True):
        assert len(set(values)) == len(boxes), values


def test_new_sandboxes_share_a_base_snapshot_but_no_identity(own_server):
    boxes = [Box(own_server) for _ in range(2)]
    assert_nothing_in_common(boxes)
    assert_clock_is_right(boxes[1])


def test_the_base_snapshot_has_the_common_files_and_is_made_anew_when_they_change(own_server):
    """A base that was only brought up to date would keep in its memory what is no longer shared."""

    def bases():
        return set(own_server.data_dir.glob("pool/runtime/stock/*/bases/*"))

    script = "stat -c %y /etc/alcove/provisioned.json; md5sum </etc/alcove/authorities.crt"
    first, second = (Box(own_server).output(script).splitlines() for _ in range(2))
    assert first == second
    before = bases()
    restart(own_server)
    assert bases() == before
    (own_server.data_dir / "network/authority.pem").unlink()
    restart(own_server)
    assert len(bases() - before) == 1
    assert Box(own_server).output(script).splitlines()[1] != first[1]


def test_a_pause(kept):
    vm = vm_pid(kept)
    for _ in range(2):
        kept.pause()
        kept.assert_wakes()
    assert vm_pid(kept) == vm


def test_the_clock_is_right_after_a_pause(kept):
    kept.pause()
    let_the_clock_run_on()
    assert kept.post("connect", timeout=300).status == 201
    assert_clock_is_right(kept)


def test_suspends_with_the_local_copy_dropped(own_server, kept):
    """The second snapshot is a diff on the first."""
    identity = kept.output(IDENTITY).split()[1:]
    restart(own_server, EVICT_AT_ONCE)
    for _ in range(2):
        kept.write()
        suspend(kept)
        wait_for(lambda: not any(own_server.data_dir.glob("pool/snapshots/*")), "the local copy to go", 300)
        assert own_server.slots() == set()
        kept.assert_wakes()
        assert_clock_is_right(kept)
    assert kept.output(IDENTITY).split()[1:] == identity


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_running_and_paused_vms_are_adopted(own_server, kept, how):
    paused = kept.fork()
    paused.pause()
    vms = [vm_pid(kept), vm_pid(paused)]
    own_server.stop(how)
    own_server.start()
    assert_tidy(own_server)
    assert [vm_pid(kept), vm_pid(paused)] == vms
    kept.assert_whole()
    paused.assert_wakes()
    paused.fork().assert_whole()


def test_forks_have_the_memory_and_an_identity_of_their_own(kept):
    reply = kept.post("fork", count=2, timeout=3600)
    children = [kept.copy_at(result["sandbox"]) for result in reply.json]
    assert_nothing_in_common([kept, *children])
    for box in (kept, *children):
        box.assert_whole()
        assert_clock_is_right(box)

    children[0].write()
    grandchild = children[0].fork()
    children[0].kill()
    for box in (grandchild, children[1], kept):
        box.assert_whole()


def test_each_snapshot_keeps_its_own_moment(kept):
    """The cache is dropped, so that the file is read from the disk that was saved beside the memory."""
    moments = []
    for _ in range(2):
        kept.write()
        kept.output(f"echo {kept.text} >/dev/shm/value")
        moments.append((kept.snapshot()["snapshotID"], kept.text))
    kept.kill()
    for template, text in moments:
        script = "sync; echo 1 >/proc/sys/vm/drop_caches; cat /dev/shm/value /kept"
        assert kept.copy_from(template).output(script).split() == [text, text]


def test_a_vm_that_dies_starts_again_from_its_disk(own_server, kept):
    kept.output("sync")
    kill_guests(own_server)
    settles(kept.stored, "failed")
    kept.assert_wakes(memory=False)


def test_a_guest_that_reboots_starts_again_from_its_disk(kept):
    kept.start("sync; sleep 1; echo b | sudo tee /proc/sysrq-trigger")
    settles(kept.stored, "failed")
    kept.assert_wakes(memory=False)


def test_memory_from_another_cpu_is_refused_and_its_disk_boots(own_server, kept):
    restart(own_server, SUSPEND_AT_ONCE)
    suspend(kept)
    file = kept.snapshot_directory() / "machine.json"
    text = file.read_text()
    made_with = json.loads(text)
    assert made_with["firecracker"] and made_with["kernel"]
    model = made_with["cpu"]["model"]
    own_server.stop()
    file.write_text(text.replace(model, "Another Make"))
    # Or the server would take the change for damage.
    query(own_server, """UPDATE snapshots SET manifest = json_remove(manifest, '$.files."machine.json"')""")
    own_server.start()

    _, message = refusal(kept.post("connect", timeout=300))
    assert "another CPU" in message and "Another Make" in message
    assert kept.info()["state"] == "paused"
    assert kept.post("connect", timeout=300, memory=False).status == 201
    kept.assert_whole(memory=False)
