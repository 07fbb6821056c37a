"""Starts QEMU, and waits until the agent in it is ready."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.vm import images
from tests.vm.wire import Kind, Wire

BOOT_SECONDS = 600
CONSOLE_TAIL = 16 << 10
# With these, kvm-amd loads and runs guests, whatever the real CPU is.
HARDWARE = "-M q35 -accel tcg,thread=multi -cpu EPYC,+svm,+npt -m 6G -nodefaults -nic none -display none"
KERNEL_ARGUMENTS = " ".join(
    [
        "console=ttyS0 quiet tsc=reliable",
        # An emulated CPU can lock up. The run should then end and show why, and not hang.
        "panic=-1 softlockup_panic=1 watchdog_thresh=30",
        # QEMU keeps translated code by its address, so with random ones it would translate a program at every start.
        "norandmaps",
        "mitigations=off cryptomgr.notests init_on_alloc=0 kvm.halt_poll_ns=0",
    ]
)


class LostError(Exception):
    """The VM ended, or never came up."""


@dataclass
class Options:
    cpus: int
    packages: Sequence[str]
    disk: Path | None
    state: Path | None


def escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def disk(image: Path) -> list[str]:
    """What is written goes to a file that has no name, so it ends with QEMU."""
    return ["-drive", f"file={escaped(image)},format=raw,if=virtio,snapshot=on,cache=unsafe,discard=unmap"]


def lasting_disk(image: Path, overlay: Path) -> list[str]:
    """What is written goes to the overlay, where the next boot finds it."""
    if not overlay.exists():
        images.quietly("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", image.resolve(), overlay)
    return ["-drive", f"file={escaped(overlay)},format=qcow2,if=virtio,cache=unsafe,discard=unmap"]


def share(tag: str, path: Path, writable: bool = False) -> list[str]:
    options = f"security_model=none,multidevs=remap,readonly={'off' if writable else 'on'}"
    return ["-virtfs", f"local,path={escaped(path)},mount_tag={tag},{options}"]


def qemu_command(shared: Sequence[Path], copied: Sequence[Path], options: Options, port: int) -> list[str]:
    system = images.system(options.packages)
    command = ["setpriv", "--pdeathsig=KILL", "qemu-system-x86_64", *HARDWARE.split(), "-no-reboot", "-serial", "stdio"]
    command += ["-smp", str(options.cpus), "-kernel", str(system / "vmlinuz"), "-initrd", str(system / "initrd")]
    command += ["-append", f"{KERNEL_ARGUMENTS} systemd.unit=agent.target"]
    for name, image in (("root", system / "root.ext4"), ("scratch", images.scratch())):
        command += lasting_disk(image, options.state / name) if options.state else disk(image)
    command += disk(images.venv(Path(sys.prefix)))
    if options.disk:
        command += ["-drive", f"file={escaped(options.disk)},format=raw,if=virtio,cache=unsafe"]
    command += ["-chardev", f"socket,id=agent,fd={port}", "-device", "virtio-serial"]
    command += ["-device", "virtserialport,chardev=agent,nr=1", *share("agent", images.HERE)]
    for index, path in enumerate(shared):
        command += share(f"shared{index}", path, writable=True)
    for index, path in enumerate(copied):
        command += share(f"copied{index}", path)
    return command


@contextmanager
def running(shared: Sequence[Path], copied: Sequence[Path], options: Options) -> Iterator[Wire]:
    """A LostError that leaves the context gains the end of the console."""
    shared = sorted(path for path in set(shared) if not set(path.parents) & set(shared))
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryFile() as console:
        with theirs:
            qemu = subprocess.Popen(
                qemu_command(shared, copied, options, theirs.fileno()),
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            wire = Wire(ours.fileno())
            wire.send(0, Kind.SET_UP, json.dumps([shared, copied, sys.prefix, images.ALL_IMAGES], default=str).encode())
            if not select.select([ours], [], [], BOOT_SECONDS)[0] or not next(iter(wire), None):
                raise LostError("the VM did not come up")
            yield wire
        except (LostError, ConnectionError) as error:
            tail = os.pread(console.fileno(), CONSOLE_TAIL, max(console.tell() - CONSOLE_TAIL, 0))
            raise LostError(f"{error}. Its console ends:\n{tail.decode(errors='replace')}") from None
        finally:
            qemu.kill()
            qemu.wait()
