"""Leaves a sandbox running whose port 8000 serves a value that is only in memory. Prints its id and the value."""

from e2b import Sandbox

HOLDER = """
import os, socket
value, listener = os.urandom(8).hex().encode(), socket.create_server(("", 8000))
print(value.decode(), flush=True)
while True:
    with listener.accept()[0] as client:
        client.recv(65536)
        client.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: 16\\r\\nConnection: close\\r\\n\\r\\n" + value)
"""

sandbox = Sandbox.create(timeout=3600)
sandbox.files.write("holder.py", HOLDER)
holder = sandbox.commands.run("python holder.py", background=True, timeout=0)
print(sandbox.sandbox_id, next(iter(holder))[0].strip())
