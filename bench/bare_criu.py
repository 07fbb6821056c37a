"""Dumps, syncs and restores a program with CRIU alone, and prints the two times:

    bare_criu.py DIRECTORY PROGRAM GAP [RESTORES]

Run it in a mount namespace of its own. It puts a tmpfs on /run, where CRIU caches what it learns of the kernel.
It waits GAP seconds before the restore: in a VM, memory that was freed a moment ago is quicker to fill again.
Several restores follow one another, and their times are added. Each has a pid namespace, so that all copies can live.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

PRIVATE = Path("/var/cache/alcove/criu")
RESTORE = 'echo ready; read -r _; "$@" </dev/null >&2 && echo restored; exec >&-; read -r _'


def criu_command() -> list[str]:
    """The one that the server uses by default."""
    for loader in PRIVATE.glob("usr/lib/*-linux-gnu/ld-linux*"):
        return [str(loader), "--library-path", str(loader.parent), str(PRIVATE / "usr/sbin/criu")]
    return ["criu"]


def time_restore(copy: "subprocess.Popen[bytes]") -> float:
    """Leaves out the making of its namespace."""
    assert copy.stdin and copy.stdout
    copy.stdout.readline()
    start = time.perf_counter()
    os.write(copy.stdin.fileno(), b"\n")
    if copy.stdout.readline() != b"restored\n":
        raise RuntimeError("CRIU failed")
    return time.perf_counter() - start


def round_trip(images: Path, program: str, gap: float, restores: int = 1) -> tuple[float, float]:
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
    restored = 0.0
    with ExitStack() as copies:
        for _ in range(restores):
            namespace = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", RESTORE, "sh"]
            command = [*namespace, *criu_command(), "restore", "--restore-detached", *options]
            copy = copies.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            restored += time_restore(copy)
    shutil.rmtree(images)
    return (dumped - start) * 1000, restored * 1000


if __name__ == "__main__":
    subprocess.run(["mount", "-t", "tmpfs", "run", "/run"], check=True)
    round_trip(Path(sys.argv[1]), sys.argv[2], 0)  # Fills CRIU's cache.
    print(json.dumps(round_trip(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), *map(int, sys.argv[4:]))))
