"""A receiver of webhooks on the loopback. It can also pose as an HTTP proxy, and then answers for the destination."""

import base64
import hashlib
import json
import threading
from typing import NamedTuple

from tests.mock_http import MockServer, QuietHandler


class Post(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes
    status: int

    @property
    def event(self) -> dict:
        return json.loads(self.body)

    def is_signed_with(self, secret: str) -> bool:
        digest = hashlib.sha256(secret.encode() + self.body).digest()
        return self.headers["e2b-signature"] == base64.b64encode(digest).decode().rstrip("=")


class Handler(QuietHandler):
    def do_CONNECT(self):
        self.server.tunnels.append((self.path, self.headers["Proxy-Authorization"]))
        self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")

    def do_POST(self):
        receiver = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = receiver.statuses.get(self.path, 200)
        receiver.posts.append(Post(self.path, dict(self.headers), body, status))
        if self.path.startswith("/silent"):
            receiver.released.wait()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")


class Receiver(MockServer):
    """A path gets 200 unless `statuses` has it. One that begins with /silent gets no answer before the end."""

    def __init__(self, host: str = "127.0.0.1") -> None:
        self.posts: list[Post] = []
        self.tunnels: list[tuple[str, str]] = []
        self.statuses: dict[str, int] = {}
        self.released = threading.Event()
        super().__init__(Handler, (host, 0))

    def __exit__(self, *_) -> None:
        self.released.set()
        super().__exit__()

    def at(self, path: str, status: int = 200) -> list[Post]:
        return [post for post in self.posts if (post.path, post.status) == (path, status)]
