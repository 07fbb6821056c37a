"""Finding a sandbox's VM on the host, and bringing it to rest."""

from pathlib import Path

from tests.blackbox.state import query
from tests.blackbox.wire import Box, guest_pids
from tests.harness import read_or_empty, wait_for


def slot_of(box: Box) -> str:
    return query(box.server, "SELECT slot FROM sandboxes WHERE id = ?", box.id)[0]


def vm_pid(box: Box) -> int:
    """That of its Firecracker, which is the only process in its cgroup."""
    slot = slot_of(box)
    [pid] = [pid for pid in guest_pids(box.server) if slot in read_or_empty(Path(f"/proc/{pid}/cgroup"))]
    return pid


def status_of(task: Path) -> dict[str, str]:
    lines = (task / "status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def suspend(box) -> None:
    """A Keeper, on a server that suspends at once."""
    box.pause()
    wait_for(lambda: box.stored() == "suspended", "the suspend", 120)
