"""An S3 service on loopback that stalls on request. It keeps small objects in memory, and checks no signature."""

import hashlib
import json
import re
import threading
from urllib.parse import parse_qs, urlsplit

from tests.mock_http import MockServer, QuietHandler

BUCKET = "snapshots"
TICK = 0.25


class Handler(QuietHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content = self.server.answer(self.command, self.path, self.headers["Range"], body)
        head = f'HTTP/1.1 {status} -\r\nContent-Length: {len(content)}\r\nETag: "{hashlib.md5(content).hexdigest()}"'
        reply = f"{head}\r\n\r\n".encode() + (b"" if self.command == "HEAD" else content)

        sent, piece = 0, int(self.server.bytes_per_second * TICK)
        if not self.server.well.is_set():
            self.server.stalled.append((self.command, self.path))
        while sent < len(reply) and not self.server.well.wait(TICK):
            self.wfile.write(reply[sent : sent + piece])
            sent += piece
        self.wfile.write(reply[sent:])

    do_GET = do_HEAD = do_PUT = do_DELETE = respond


class StallingS3(MockServer):
    def __init__(self) -> None:
        super().__init__(Handler)
        self.objects: dict[str, bytes] = {}
        self.stalled: list[tuple[str, str]] = []  # The method and path of each request that was kept waiting.
        self.bytes_per_second = 0
        self.well = threading.Event()
        self.recover()

    def __exit__(self, *_) -> None:
        self.recover()
        super().__exit__()

    @property
    def settings(self) -> str:
        place = {"endpoint": f"http://{self.host}", "bucket": BUCKET}
        return f"storage: {json.dumps({'s3': place | {'access_key_id': 'any', 'secret_access_key': 'any'}})}\n"

    def stall(self, bytes_per_second: int = 0) -> None:
        """It still does what it is asked, but its replies come at this rate."""
        self.bytes_per_second = bytes_per_second
        self.well.clear()

    def recover(self) -> None:
        self.well.set()

    def answer(self, method: str, target: str, span: str | None, body: bytes) -> tuple[int, bytes]:
        url = urlsplit(target)
        key, query = url.path.removeprefix(f"/{BUCKET}/"), parse_qs(url.query, keep_blank_values=True)
        if "uploads" in query:
            return 200, b"<ListMultipartUploadsResult/>"
        if "list-type" in query:
            keys = "".join(f"<Key>{name}</Key>" for name in list(self.objects) if name.startswith(query["prefix"][0]))
            return 200, f"<ListBucketResult>{keys}</ListBucketResult>".encode()
        if method == "PUT":
            self.objects[key] = body
            return 200, b""
        if method == "DELETE":
            self.objects.pop(key, None)
            return 204, b""
        if (content := self.objects.get(key)) is None:
            return 404, b""
        if not span:
            return 200, content
        first, last = map(int, re.findall(r"\d+", span))
        return 206, content[first : last + 1]
