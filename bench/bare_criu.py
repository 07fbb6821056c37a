"""Dumps, syncs and restores a program with CRIU alone, and prints the two times: bare_criu.py DIRECTORY PROGRAM GAP

Run it in a mount namespace of its own. It puts a tmpfs on /run, where CRIU caches what it learns of the kernel.
It waits GAP seconds before the restore: in a VM, memory that was freed a moment ago is quicker to fill again.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

PRIVATE = Path("/var/cache/alcove/criu")


def criu_command() -> list[str]:
    """The one that the server uses by default."""
    for loader in PRIVATE.glob("usr/lib/*-linux-gnu/ld-linux*"):
        return [str(loader), "--library-path", str(loader.parent), str(PRIVATE / "usr/sbin/criu")]
    return ["criu"]


def round_trip(images: Path, program: str, gap: float) -> tuple[float, float]:
    images.mkdir()
    options = ["--images-dir", str(images), "--empty-ns", "net", "--manage-cgroups=ignore", "-v0"]
    # With a network namespace of its own, CRIU's lock stays out of the host's firewall.
    command = ["unshare", "--net", "/usr/bin/python3", "-c", program]
    quiet = subprocess.DEVNULL
    subject = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/run", start_new_session=True)
    while not Path("/run/ready").exists():
        time.sleep(0.01)
    Path("/run/ready").unlink()

    start = time.perf_counter()
    dump = ["dump", "--tree", str(subject.pid), "--network-lock", "nftables"]
    subprocess.run([*criu_command(), *dump, *options], check=True)
    subprocess.run(["sync", *map(str, images.iterdir())], check=True)
    dumped = time.perf_counter()
    subject.wait()
    time.sleep(gap)
    restoring = time.perf_counter()
    subprocess.run([*criu_command(), "restore", "--restore-detached", *options], check=True)
    restored = time.perf_counter()
    os.kill(subject.pid, signal.SIGKILL)
    shutil.rmtree(images)
    return (dumped - start) * 1000, (restored - restoring) * 1000


if __name__ == "__main__":
    subprocess.run(["mount", "-t", "tmpfs", "run", "/run"], check=True)
    round_trip(Path(sys.argv[1]), sys.argv[2], 0)  # Fills CRIU's cache.
    print(json.dumps(round_trip(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))))
