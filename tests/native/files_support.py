"""The file verbs of one sandbox, with a shell beside them to set scenes and to check."""

import base64
import uuid
from functools import cached_property

import e2b

from tests.harness import Reply
from tests.native.client import Sandbox, expect, refusal

MIB = 1 << 20
INVALID = (400, "invalid_request")


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Files:
    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.directory = "/home/user"

    @cached_property
    def sdk(self) -> e2b.Sandbox:
        return e2b.Sandbox.connect(self.box.e2b_id, **self.box.client.server.sdk_options)

    def enter_new_directory(self) -> "Files":
        self.directory = f"/tmp/{uuid.uuid4().hex}"
        self.do("mkdir", path=self.directory)
        return self

    def __truediv__(self, name: str) -> str:
        return f"{self.directory}/{name}"

    def sh(self, script: str, user: str = "user") -> str:
        return self.sdk.commands.run(script, cwd=self.directory, user=user).stdout.strip()

    def call(self, verb: str, key: str | None = None, data: bytes | None = None, **fields) -> Reply:
        if data is not None:
            fields["data_base64"] = encode(data)
        return self.box.call("POST", f"/files:{verb}", fields, key=key)

    def do(self, verb: str, **fields):
        return expect(self.call(verb, **fields), 200)

    def refused(self, verb: str, **fields) -> tuple[int, str, dict[str, str]]:
        return refusal(self.call(verb, **fields))

    def stat(self, path: str) -> dict:
        return self.do("stat", path=path)["entry"]

    def read(self, path: str, length: int = 16 * MIB, **fields) -> bytes:
        reply = self.call("read", path=path, length=length, **fields)
        assert (reply.status, reply.headers["Content-Type"]) == (200, "application/octet-stream"), reply.body
        return reply.body
