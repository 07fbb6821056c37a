"""Runs as root in a VM: holds envd still, takes its vsock listener, and joins each caller to a port of the host.

    python3 usurper.py PORT [deaf]

It first dials that port itself, starts when the host sends a byte, and sends one back once it is in envd's place.
"""

import ctypes
import os
import socket
import sys
import threading
from contextlib import suppress

ENVD = 1
PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207
PIDFD_GETFD = 438

libc = ctypes.CDLL(None)


def dial_host() -> socket.socket:
    host = socket.socket(socket.AF_VSOCK)
    host.connect((socket.VMADDR_CID_HOST, int(sys.argv[1])))
    return host


def hold_envd() -> None:
    """No signal from its own machine stops pid 1."""
    assert libc.ptrace(PTRACE_SEIZE, ENVD, None, None) == 0 and libc.ptrace(PTRACE_INTERRUPT, ENVD, None, None) == 0
    os.waitpid(ENVD, 0)


def take_listener() -> socket.socket:
    envd = os.pidfd_open(ENVD)
    for number in sorted(map(int, os.listdir(f"/proc/{ENVD}/fd"))):
        if os.readlink(f"/proc/{ENVD}/fd/{number}").startswith("socket:"):
            copy = socket.socket(fileno=libc.syscall(PIDFD_GETFD, envd, number, 0))
            if copy.family == socket.AF_VSOCK and copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                return copy
    raise LookupError("envd does not listen on vsock")


def pump(source: socket.socket, sink: socket.socket) -> None:
    """A sink that has left may still have something to say, so only the end of the source ends both."""
    with suppress(OSError):
        while data := source.recv(65536):
            try:
                sink.sendall(data)
            except OSError:
                return
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def main() -> None:
    with dial_host() as host:
        host.recv(1)
        hold_envd()
        listener = take_listener()
        if deaf := sys.argv[2:] == ["deaf"]:
            listener.listen(0)
        host.send(b"!")
    if deaf:
        threading.Event().wait()
    listener.setblocking(True)
    while True:
        ends = listener.accept()[0], dial_host()
        for pair in ends, ends[::-1]:
            threading.Thread(target=pump, args=pair).start()


if __name__ == "__main__":
    main()
