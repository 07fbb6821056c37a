"""Runs in a sandbox, and does a daemon's work with no protocol around it. It serves one connection, a line at a time:

run PROGRAM ARGUMENT...    answers with the milliseconds that it took, and the output
put PATH SIZE              is answered once when the bytes may come, and again when they are written
get PATH                   answers with the bytes
"""

import os
import socket
import sys
import time

BUFFER = memoryview(bytearray(1 << 18))


def run(connection: socket.socket, *argv: str) -> None:
    start = time.perf_counter()
    ours, theirs = os.pipe()
    pid = os.posix_spawn(argv[0], argv, {}, file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 1)])
    os.close(theirs)
    output = b""
    while more := os.read(ours, 4096):
        output += more
    os.close(ours)
    _, status = os.waitpid(pid, 0)
    connection.sendall(b"%f %d %b" % ((time.perf_counter() - start) * 1000, status, output))


def put(connection: socket.socket, path: str, size: str) -> None:
    with open(path, "wb", buffering=0) as file:
        connection.sendall(b".")
        left = int(size)
        while left > 0 and (count := connection.recv_into(BUFFER)):
            left -= file.write(BUFFER[:count])
    connection.sendall(b"." if left == 0 else b"!")


def get(connection: socket.socket, path: str) -> None:
    with open(path, "rb", buffering=0) as file:
        while count := file.readinto(BUFFER):
            connection.sendall(BUFFER[:count])


def serve(port: int) -> None:
    with socket.create_server(("127.0.0.1", port)) as listener, listener.accept()[0] as connection:
        listener.close()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while words := connection.recv(4096).decode().split():
            if words[0] == "run":
                run(connection, *words[1:])
            elif words[0] == "put":
                put(connection, *words[1:])
            else:
                get(connection, *words[1:])


if __name__ == "__main__":
    serve(int(sys.argv[1]))
