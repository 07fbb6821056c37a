"""Runs in the VM: puts the host's files where the host has them."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

CACHE = Path("/var/cache/alcove")
# The rest of the host's cache is verdicts, which need not hold here, and builds in progress, which are huge.
CACHE_PARTS = {"criu", "images", "kernels", "recipes"}
SCRATCH = Path("/var/tmp")
ORIGINALS = Path("/run/host")


def mount(kind: str, options: str, source: str, target: str | Path) -> None:
    subprocess.run(["mount", "--mkdir", "-t", kind, "-o", options, source, target], check=True)


def mount_share(tag: str, target: str | Path) -> None:
    """Without a cache, so that a fresh build shows at once."""
    mount("9p", "trans=virtio,msize=512000,cache=none", tag, target)


def set_up(shared: Sequence[str], copied: Sequence[str], venv: str) -> None:
    mount("btrfs", "noatime,nodatacow", "/dev/vdb", SCRATCH)
    CACHE.symlink_to(SCRATCH / "cache")  # Not a mount of its own, or hard links would not work between the two.
    for index, path in enumerate(shared):
        mount_share(f"shared{index}", path)
    for index in range(len(copied)):
        mount_share(f"copied{index}", ORIGINALS / str(index))
    mount("ext4", "noatime", "/dev/vdc", venv)


def stamp(path: str | Path) -> tuple[int, int] | None:
    try:
        stat = os.stat(path)
    except FileNotFoundError:
        return None
    return int(stat.st_mtime), 0 if os.path.isdir(path) else stat.st_size


def copy_tree(source: Path, target: Path) -> None:
    if source.is_symlink():
        if not target.is_symlink():
            target.symlink_to(source.readlink())
    elif source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
        for entry in source.iterdir():
            copy_tree(entry, target / entry.name)
        shutil.copystat(source, target)
    elif stamp(source) != stamp(target):
        target.unlink(missing_ok=True)
        shutil.copy2(source, target)


def refresh(copied: Sequence[str]) -> None:
    """Brings the copies up to date. To be quick, it enters a directory at the top only if that has changed."""
    for index, path in enumerate(map(Path, copied)):
        path.mkdir(parents=True, exist_ok=True)
        for entry in (ORIGINALS / str(index)).iterdir():
            wanted = path != CACHE or entry.name in CACHE_PARTS
            if wanted and stamp(entry) != stamp(path / entry.name):
                copy_tree(entry, path / entry.name)
