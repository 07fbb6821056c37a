"""Runs in the VM: puts the host's files where the host has them."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

CACHE = Path("/var/cache/alcove")
SCRATCH = Path("/var/tmp")
ORIGINALS = Path("/run/host")


def mount(kind: str, options: str, source: str, target: str | Path) -> None:
    subprocess.run(["mount", "--mkdir", "-t", kind, "-o", options, source, target], check=True)


def mount_share(tag: str, target: str | Path) -> None:
    """Without a cache, so that a fresh build shows at once."""
    mount("9p", "trans=virtio,msize=512000,cache=none", tag, target)


def set_up(shared: Sequence[str], copied: Sequence[str], venv: str) -> None:
    mount("btrfs", "noatime,nodatacow", "/dev/vdb", SCRATCH)
    if not CACHE.is_symlink():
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


def cache_parts(cache: Path, all_images: bool) -> list[str]:
    """The rest is verdicts on the host, which need not hold here, and builds in progress, which are huge.

    Only the images of "base" have a list of registries.
    """
    images = [path for path in cache.glob("images/*") if all_images or path.with_suffix(".registries").exists()]
    parts = [*cache.glob("criu"), *cache.glob("kernels/" + "?" * 64), *cache.glob("recipes/*"), *images]
    return sorted(str(path.relative_to(cache)) for path in parts)


def refresh(copied: Sequence[str], all_images: bool) -> None:
    """Brings the copies up to date. To be quick, it enters a directory only if that has changed."""
    for index, path in enumerate(map(Path, copied)):
        original = ORIGINALS / str(index)
        for name in cache_parts(original, all_images) if path == CACHE else os.listdir(original):
            if stamp(original / name) != stamp(path / name):
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                copy_tree(original / name, path / name)
