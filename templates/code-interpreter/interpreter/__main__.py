"""The port opens before the slow imports, so that in a sandbox that has just booted, a request waits in its queue."""

import socket

PORT = 49999

listener = socket.create_server(("", PORT))

from .web import serve  # noqa: E402

serve(listener)
