"""The native API, as its tests call it."""

import json
import uuid
from collections.abc import Iterator
from typing import NamedTuple

from tests.harness import Reply, Server, wait_for

TERMINAL = ("succeeded", "failed")


class Event(NamedTuple):
    type: str
    id: int | None
    data: dict


def expect(reply: Reply, status: int):
    """The body of a reply that must have that status."""
    assert reply.status == status, reply.body
    return reply.json if reply.body else None


def refusal(reply: Reply) -> tuple[int, str, dict[str, str]]:
    """The status, code and details of a management error, which must have all five keys."""
    error = reply.json
    assert error.keys() == {"code", "message", "request_id", "retryable", "details"}, error
    assert error["request_id"] == reply.headers["x-request-id"] and error["message"]
    return reply.status, error["code"], {detail["key"]: detail["value"] for detail in error["details"]}


class Events:
    """A stream of server-sent events. It ends when the reply does, and raises if that breaks off."""

    def __init__(self, server: Server, path: str, headers: dict[str, str], method: str = "GET", body=None) -> None:
        self.connection = server.connection()
        headers = {"Accept": "text/event-stream", **headers}
        if body is not None:
            headers["Content-Type"] = "application/json"
        self.connection.request(method, path, None if body is None else json.dumps(body), headers)
        self.response = self.connection.getresponse()
        self.status = self.response.status

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self.close()

    def close(self) -> None:
        self.response.close()
        self.connection.close()

    def refused(self) -> Reply:
        return Reply(self.status, self.response.headers, self.response.read())

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        assert self.response.headers["Content-Type"] == "text/event-stream", self.refused()
        fields = {}
        while line := self.response.readline().decode():
            if line == "\n" and fields:
                return Event(fields["event"], int(fields["id"]) if "id" in fields else None, json.loads(fields["data"]))
            name, _, value = line.rstrip("\n").partition(": ")
            if name:
                fields[name] = value
        assert not fields, f"the last event is not whole: {fields}"
        raise StopIteration


class Client:
    def __init__(self, server: Server, token: str | None = None) -> None:
        self.server = server
        self.authorization = {"Authorization": f"Bearer {token or server.key}"}

    def call(self, method: str, path: str, body=None, key: str | None = None, headers=None) -> Reply:
        """A change gets a fresh idempotency key, unless it is given one."""
        keyed = {} if method in ("GET", "HEAD") else {"Idempotency-Key": key or uuid.uuid4().hex}
        return self.server.request(method, path, body, {**self.authorization, **keyed, **(headers or {})})

    def get(self, path: str):
        return expect(self.call("GET", path), 200)

    def events(self, path: str, **headers: str) -> Events:
        return Events(self.server, path, self.authorization | {k.replace("_", "-"): v for k, v in headers.items()})

    def outcome(self, reply: Reply) -> dict:
        """Waits for the operation that a reply has accepted."""
        path = f"/v1/operations/{expect(reply, 202)['operation_id']}"
        return wait_for(lambda: (found := self.get(path))["state"] in TERMINAL and found, f"{path} to end", 120)

    def result(self, reply: Reply) -> dict:
        operation = self.outcome(reply)
        assert operation["state"] == "succeeded", operation
        return operation["result"]

    def create(self, headers=None, **fields) -> "Sandbox":
        reply = self.call("POST", "/v1/sandboxes", {"template": "seed:latest", **fields}, headers=headers)
        return Sandbox(self, self.result(reply)["sandbox_id"])


class Sandbox:
    """Leaving the context deletes it."""

    def __init__(self, client: Client, id: str) -> None:
        self.client = client
        self.id = id
        self.e2b_id = id.removeprefix("sbx_").replace("-", "")
        self.path = f"/v1/sandboxes/{id}"

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        if (reply := self.call("DELETE")).status != 404:
            self.client.outcome(reply)

    def call(self, method: str, suffix: str = "", body=None, **options) -> Reply:
        return self.client.call(method, self.path + suffix, body, **options)

    def get(self, suffix: str = ""):
        return self.client.get(self.path + suffix)

    @property
    def state(self) -> str:
        return self.get()["state"]

    def do(self, verb: str, body=None) -> dict:
        """The result of a verb that must succeed."""
        return self.client.result(self.call("POST", f":{verb}", body))

    def patch(self, **fields) -> dict:
        return self.client.result(self.call("PATCH", "", fields))
