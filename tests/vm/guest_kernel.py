"""Puts the guests' kernel into the host's cache, as firecracker/kernel.c would.

The server makes it only where KVM works, and in the VM, where it does, there is nothing to download it from.
"""

import fcntl
import hashlib
import os
import sys
import tempfile
from pathlib import Path

from tests.vm import images

RECIPE = images.HERE.parent.parent / "templates/kernel/build.sh"


def provide() -> None:
    kernels = images.HOST_CACHE / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    directory = kernels / hashlib.sha256(RECIPE.read_bytes()).hexdigest()
    lock = os.open(kernels, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            print("Making the guests' kernel", file=sys.stderr)
            build(directory)
    finally:
        os.close(lock)


def build(directory: Path) -> None:
    with tempfile.TemporaryDirectory(dir=directory.parent) as work:
        output = Path(work, "output")
        output.mkdir()
        image, initrd = output / "vmlinux", output / "initrd"
        images.quietly("sh", RECIPE, work, image, initrd)
        (output / "digest").write_text(hashlib.sha256(image.read_bytes() + initrd.read_bytes()).hexdigest())
        output.rename(directory)
