"""Clears a lab or a cluster away once its input ends, which it also does when its owner is killed.

python -m tests.lab.keeper DIRECTORY OWNER_PID NAMESPACE_FD...
"""

import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.harness import ALCOVE

DATA_DIRS = ["data", "var/lib/alcove"]  # A server's, and that of a cluster's node.


def end_members(namespaces: set[str], spared: set[int]) -> bool:
    """Ends the processes in those namespaces, all of which the lab started. Returns whether there were any."""
    found = False
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - spared:
        with suppress(OSError), open(os.pidfd_open(pid)) as process:
            if namespaces & {os.readlink(f"/proc/{pid}/ns/{kind}") for kind in ("net", "mnt")}:
                signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                select.select([process], [], [], 30)
                found = True
    return found


def main(directory: str, owner: str, *descriptors: str) -> None:
    # Holding the descriptors keeps the kernel from giving these numbers to other namespaces.
    namespaces = {os.readlink(f"/proc/self/fd/{fd}") for fd in descriptors}
    sys.stdin.read()
    while end_members(namespaces, {os.getpid(), int(owner)}):
        pass
    for data_dir in (path for name in DATA_DIRS for path in Path(directory).glob(f"alcove-test-*/{name}")):
        if any(data_dir.iterdir()):
            subprocess.run([ALCOVE, "reset", "--yes", "--data-dir", data_dir], capture_output=True, check=True)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main(*sys.argv[1:])
