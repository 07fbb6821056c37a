"""A registry on the loopback that hands out tokens, and misbehaves on request."""

import base64
import json
import threading
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlsplit

from tests.mock_http import MockServer, QuietHandler
from tests.templates.oci import Image


@dataclass
class Answer:
    status: int = 200
    body: bytes | None = None  # None: the page.
    headers: dict[str, str] = field(default_factory=dict)
    cut: bool = False  # It hangs up halfway.
    gate: threading.Event | None = None  # It waits for this halfway.


def basic(username: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{username}:{password}'.encode()).decode()}"


class Handler(QuietHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        answer = self.server.answer(url.path, parse_qs(url.query), self.headers["Authorization"])
        body = self.server.pages.get(url.path, b"") if answer.body is None else answer.body
        self.send_response(answer.status)
        for name, value in {"Content-Length": str(len(body)), **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2])
        if answer.gate:
            answer.gate.wait(60)
        self.close_connection = answer.cut
        self.wfile.write(b"" if answer.cut else body[len(body) // 2 :])

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()


class MockRegistry(MockServer):
    def __init__(self):
        super().__init__(Handler)
        self.forget()

    def forget(self):
        self.pages = {}
        self.scripts = defaultdict(list)  # By path: answers that are given first, each once.
        self.requests = []  # Paths, each with its Authorization.
        self.logins = None  # With a list of Authorizations, in which None is anybody's, it asks for tokens.
        self.tokens = {}  # Their scopes.
        self.token_field = "token"

    def offer(self, image: Image, repository: str | None = None) -> str:
        self.repository = repository or f"team/{uuid.uuid4().hex[:12]}"
        self.pages |= image.pages(self.repository)
        return f"{self.host}/{self.repository}"

    @property
    def manifest_path(self) -> str:
        """This and the next are of the image that was offered last."""
        return f"/v2/{self.repository}/manifests/latest"

    def blob_path(self, descriptor: dict) -> str:
        return f"/v2/{self.repository}/blobs/{descriptor['digest']}"

    def count(self, path: str) -> int:
        return [asked for asked, _ in self.requests].count(path)

    @property
    def challenge(self) -> Answer:
        return Answer(401, b"", {"WWW-Authenticate": f'Bearer realm="http://{self.host}/token",service="a \\"mock\\""'})

    def answer(self, path, query, authorization) -> Answer:
        self.requests.append((path, authorization))
        if self.scripts[path]:
            return self.scripts[path].pop(0)
        if path == "/token":
            if authorization not in self.logins or query["service"] != ['a "mock"']:
                return Answer(401)
            self.tokens[f"Bearer {(token := uuid.uuid4().hex)}"] = query["scope"]
            return Answer(body=json.dumps({self.token_field: token}).encode())
        scope = f"repository:{path.removeprefix('/v2/').rsplit('/', 2)[0]}:pull"
        if self.logins is not None and self.tokens.get(authorization) != [scope]:
            return self.challenge
        return Answer(200 if path in self.pages else 404)
