"""The VM's disks. Each is made on the host, where that is quick, and kept until what it was made from changes."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tests.vm.mounts import cache_parts

HERE = Path(__file__).resolve().parent
KEPT = Path(os.environ.get("ALCOVE_VM_CACHE", HERE.parent.parent / "build" / "vm"))
HOST_CACHE = Path("/var/cache/alcove")
ALL_IMAGES = bool(os.environ.get("ALCOVE_FIRECRACKER"))  # Only that suite uses more templates than "base".
SCRATCH_BYTES = 64 << 30  # Sparse.
FILL_SCRATCH = """
    mount -o loop,nodatacow "$0" /mnt
    chmod 1777 /mnt
    mkdir /mnt/cache
    cd "$1" && shift
    [ $# = 0 ] || cp -a --parents "$@" /mnt/cache
    umount /mnt
"""


def kept(kind: str, sources: Iterable[object], make: Callable[[Path], None]) -> Path:
    """The directory that `make` filled for these sources. It replaces any other of its kind."""
    directory = KEPT / f"{kind}-{hashlib.sha256(repr(list(sources)).encode()).hexdigest()[:16]}"
    KEPT.mkdir(parents=True, exist_ok=True)
    with (KEPT / f"{kind}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            print(f"Making the test VM's {kind} disk in {KEPT}", file=sys.stderr)
            for stale in KEPT.glob(f"{kind}-*"):
                shutil.rmtree(stale)
            unfinished = KEPT / f"{kind}-unfinished"
            unfinished.mkdir()
            make(unfinished)
            unfinished.rename(directory)
    return directory


def quietly(*command: str | Path) -> None:
    """In namespaces of its own, so that its mounts and processes end when this process does."""
    contained = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    done = subprocess.run(
        [*contained, *command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}")


def system(packages: Sequence[str]) -> Path:
    """A directory with vmlinuz, initrd and root.ext4, which has these packages besides the usual ones."""
    recipe = HERE / "build-root"
    kind = "extended" if packages else "system"
    return kept(kind, [recipe.read_bytes(), *packages], lambda directory: quietly(recipe, directory, *packages))


def venv(prefix: Path) -> Path:
    """A copy of a virtual environment, since imports over 9p are slow."""

    def make(directory: Path) -> None:
        quietly("mkfs.ext4", "-q", "-O", "^has_journal", "-d", prefix, directory / "disk", "4G")

    packages = sorted(path.name for path in prefix.glob("lib/*/site-packages/*.dist-info"))
    return kept("venv", packages, make) / "disk"


def scratch() -> Path:
    """A btrfs for /var/tmp, with the large things of the host's cache in cache/. The agent copies the rest.

    Files in a pool are not copy-on-write, and btrfs reflinks only between files that agree on that. So none here is.
    """
    HOST_CACHE.mkdir(parents=True, exist_ok=True)
    large = [name for name in cache_parts(HOST_CACHE, ALL_IMAGES) if name.startswith(("criu", "images/"))]

    def make(directory: Path) -> None:
        with (directory / "disk").open("w") as disk:
            disk.truncate(SCRATCH_BYTES)
        quietly("mkfs.btrfs", "-q", "--metadata", "single", directory / "disk")
        quietly("sh", "-ec", FILL_SCRATCH, directory.resolve() / "disk", HOST_CACHE, *large)

    return kept("btrfs", [FILL_SCRATCH, *large], make) / "disk"
