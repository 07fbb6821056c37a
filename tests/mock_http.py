"""What the mocks of HTTP services share."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()


class MockServer(ThreadingHTTPServer):
    """It serves, by default on a free port of the loopback, until its context is left."""

    request_queue_size = 64

    def __init__(self, handler: type[QuietHandler], address: tuple[str, int] = ("127.0.0.1", 0)) -> None:
        super().__init__(address, handler)
        self.host = f"{address[0]}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_) -> None:
        self.shutdown()
        self.server_close()
