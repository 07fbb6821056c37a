"""Clients that keep a cluster busy through its balancer, and remember what it has acknowledged.

They repeat a call that fails as retryable, and take any other failure for a fault of the product's.
"""

import http.client
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import uuid4

from tests.blackbox.wire import FRAMES, LAST_FRAME, OCTETS, Connection, collect, encode, frame, head, shell
from tests.chaos.api import native_path, short_id
from tests.chaos.client import FOR_EVER, READ_BACK
from tests.chaos.model import STATES, State
from tests.cluster.balancer import ANSWERED_BY
from tests.cluster.rig import Cluster
from tests.harness import Reply, wait_for
from tests.native.client import TERMINAL
from tests.native.tenants import KEYS

CLIENTS = 3
KEPT = 2  # Sandboxes of each client, beside one that lives briefly.
PATIENCE = 120
DISK, MEMORY = "/home/user", "/dev/shm"

T = TypeVar("T")


class RetryableError(Exception):
    pass


class OvertakenError(Exception):
    """The sandbox was not in the state that a call needs."""


def judge(reply: Reply, what: str, *accepted: int) -> Reply:
    broken = reply.status == 502 and ANSWERED_BY not in reply.headers  # The balancer's word for a broken connection.
    under_way = reply.status == 409 and b"idempotency_in_progress" in reply.body  # An earlier try of a create.
    if broken or under_way or reply.status == 503:
        raise RetryableError(f"{what}: {reply.status} {reply.body!r}")
    assert reply.status < 300 or reply.status in accepted, f"{what}: {reply.status} {reply.body!r}"
    return reply


@dataclass
class Sandbox:
    """Each mark is a file that holds its own name, on the disk or in memory."""

    id: str
    token: str = ""
    marks: set[str] = field(default_factory=set)  # What it has.
    stored: set[str] = field(default_factory=set)  # What it has even if its node is lost,
    ever: set[str] = field(default_factory=set)  # and what it may have then.
    states: set[State] = field(default_factory=lambda: {State.RUNNING})
    recovered_at: str | None = None
    create_again: Callable[[], str] | None = None  # With the same idempotency key.


def on_disk(marks: set[str]) -> set[str]:
    return {mark for mark in marks if mark.startswith(DISK)}


class Client:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster = cluster
        self.name = f"load-{secrets.token_hex(4)}"
        self.dice = random.Random(seed)
        self.sandboxes: list[Sandbox] = []
        self.killed: set[str] = set()
        self.templates: dict[str, set[str]] = {}
        self.things: dict[str, dict[str, dict[str, Any]]] = {"/secrets": {}, "/volumes": {}, KEYS: {}}
        self.revoked: list[str] = []
        self.deck: list[Callable[[Sandbox], object]] = []
        self.steps = self.retries = 0
        self.recovered: set[str] = set()

    def insist(self, call: Callable[[], T]) -> T:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return call()
            except (RetryableError, ConnectionError, EOFError, http.client.HTTPException) as error:
                assert time.monotonic() < deadline, f"it still fails: {error!r}"
            self.retries += 1
            time.sleep(0.2)

    def headers(self) -> dict[str, str]:
        key = self.cluster.key
        return {"X-API-Key": key, "Authorization": f"Bearer {key}", "Idempotency-Key": uuid4().hex}

    def call(self, method: str, path: str, body: Any = None, *also: int, again: tuple[int, ...] = (), **more) -> Reply:
        """In either API. A status in `again` is right only once an earlier try may have taken effect."""
        headers = more or self.headers()
        before = self.retries

        def attempt() -> Reply:
            reply = self.cluster.request(method, path, body, headers)
            return judge(reply, f"{method} {path}", *also, *(again if self.retries > before else ()))

        return self.insist(attempt)

    def order(self, method: str, path: str, body: Any = None) -> dict[str, Any]:
        def attempt() -> dict[str, Any]:
            url = f"/v1/operations/{self.call(method, path, body).json['operation_id']}"
            ended = wait_for(lambda: (got := self.call("GET", url).json)["state"] in TERMINAL and got, url, PATIENCE)
            if ended["terminal_error_code"] == "service_unavailable":
                raise RetryableError(ended)
            if ended["terminal_error_code"] == "conflict":
                raise OvertakenError(ended)
            assert ended["state"] == "succeeded", ended
            return dict(ended["result"])

        return self.insist(attempt)

    def post(self, box: Sandbox, action: str, body: Any) -> Reply:
        before = self.retries
        reply = self.call("POST", f"/sandboxes/{box.id}/{action}", body, 409)
        if reply.status == 409 and not (action == "pause" and self.retries > before):
            raise OvertakenError(reply.body)
        return reply

    def natively(self) -> bool:
        return self.dice.random() < 0.5

    def create(self, template: str = "base") -> Sandbox:
        metadata = {"client": self.name}
        if template == "base" and self.natively():
            made = self.order("POST", "/v1/sandboxes", {"template": template, "metadata": metadata})
            box = Sandbox(short_id(made["sandbox_id"]))
        else:
            body = {"templateID": template, "timeout": FOR_EVER, "metadata": metadata}
            headers = self.headers()

            def create() -> str:
                return self.call("POST", "/v2/sandboxes", body, **headers).json["sandboxID"]

            box = Sandbox(create(), create_again=create)
        inherited = self.templates.get(template, set())
        box.marks, box.stored, box.ever = set(inherited), on_disk(inherited), set(inherited)
        box.token = self.call("GET", f"/sandboxes/{box.id}").json["envdAccessToken"]
        self.sandboxes.append(box)
        return box

    def kill(self, box: Sandbox) -> None:
        if self.natively():
            self.order("DELETE", native_path(box.id))
        else:
            self.call("DELETE", f"/sandboxes/{box.id}", again=(404,))
        self.sandboxes.remove(box)
        self.killed.add(box.id)

    def recovery(self, box: Sandbox) -> str | None:
        return self.call("GET", f"/sandboxes/{box.id}").json.get("recoveredAt")

    def routing(self, box: Sandbox) -> dict[str, str]:
        return {"E2b-Sandbox-Id": box.id, "X-Access-Token": box.token}

    def read_marks(self, box: Sandbox) -> set[str]:
        request = head("POST", "/process.Process/Start", self.routing(box) | FRAMES, frame(shell(READ_BACK)))
        with Connection(self.cluster, request) as connection:
            start = connection.input.peek(12)
            if not start:
                raise EOFError
            if not start.startswith(b"HTTP/1.1 200"):
                judge(connection.reply(), f"a command in {box.id}")
            frames = list(connection.frames())
        if frames[-1] != (LAST_FRAME, {}):
            assert frames[-1][1]["error"]["code"] == "unavailable", frames
            raise RetryableError(frames)
        found = (line.partition(":") for line in collect(frames).stdout.splitlines())
        return {path for path, _, text in found if path == text}

    def check(self, box: Sandbox) -> None:
        """Wakes it, and compares what it has with what was acknowledged."""
        state = wait_for(lambda: STATES.get(self.call("GET", native_path(box.id)).json["state"]), "a state", PATIENCE)
        assert state in box.states or self.recovery(box) != box.recovered_at, f"{state} is not right for {box}"
        while True:
            recovered_at = self.recovery(box)
            try:
                if state is State.ASLEEP and self.natively():
                    self.order("POST", f"{native_path(box.id)}:wake")
                else:
                    self.post(box, "connect", {"timeout": FOR_EVER})
            except OvertakenError:
                assert self.recovery(box) != box.recovered_at
                state = None
                continue
            found = self.insist(lambda: self.read_marks(box))
            if recovered_at == self.recovery(box):
                break
        if recovered_at == box.recovered_at:
            assert found == box.marks, f"it has {found}: {box}"
        else:
            assert box.stored <= found <= box.ever, f"it has come back with {found}: {box}"
            self.recovered.add(box.id)
        box.marks, box.states, box.recovered_at = found, {State.RUNNING}, recovered_at

    def write(self, box: Sandbox) -> None:
        for directory in (DISK, MEMORY):
            path = f"{directory}/mark-{secrets.token_hex(6)}"
            box.ever.add(path)
            if self.natively():
                body = {"path": path, "data_base64": encode(path.encode())}
                self.call("POST", f"{native_path(box.id)}/files:write", body)
            else:
                self.call("POST", f"/files?path={path}", path.encode(), **self.routing(box), **OCTETS)
            box.marks.add(path)

    @contextmanager
    def saving(self, box: Sandbox, state: State, memory: bool) -> Iterator[None]:
        """If it was recovered meanwhile, there is no telling which of its two lives was saved."""
        box.stored = on_disk(box.stored)  # A snapshot without memory may take the place of one with.
        try:
            yield
        except OvertakenError:
            assert self.recovery(box) != box.recovered_at
        box.states = {state}
        if state is State.OFF:
            box.marks = on_disk(box.marks)
        if self.recovery(box) == box.recovered_at:
            box.stored = set(box.marks) if memory else on_disk(box.marks)

    def pause(self, box: Sandbox) -> None:
        with self.saving(box, State.ASLEEP, memory=False):
            self.order("POST", f"{native_path(box.id)}:pause") if self.natively() else self.post(box, "pause", {})

    def suspend(self, box: Sandbox) -> None:
        with self.saving(box, State.ASLEEP, memory=True):
            self.order("POST", f"{native_path(box.id)}:suspend")

    def stop(self, box: Sandbox) -> None:
        with self.saving(box, State.OFF, memory=False):
            self.post(box, "pause", {"memory": False})

    def checkpoint(self, box: Sandbox) -> None:
        memory = self.dice.random() < 0.5
        with self.saving(box, State.RUNNING, memory):
            self.order("POST", f"{native_path(box.id)}:checkpoint", {"memory": memory})

    def snapshot(self, box: Sandbox) -> None:
        name = f"{self.name}-{secrets.token_hex(4)}"
        self.post(box, "snapshots", {"name": name, "memory": False})
        if self.recovery(box) == box.recovered_at:
            self.templates[name] = on_disk(box.marks)
        else:
            self.call("DELETE", f"/templates/{name}", again=(404,))

    def live_briefly(self, _: Sandbox) -> None:
        box = self.create(self.dice.choice(["base", *self.templates]))
        self.check(box)
        self.kill(box)

    def listed(self, path: str) -> dict[str, dict[str, Any]]:
        found = self.call("GET", path).json
        found = found["keys"] if path == KEYS else found
        return {each["name"]: each for each in found if each["name"].startswith(self.name)}

    def remove(self, path: str, thing: dict[str, Any]) -> None:
        [identity] = [thing[name] for name in ("secretID", "volumeID", "id") if name in thing]
        self.call("DELETE", f"{path}/{identity}", again=(404,))
        self.revoked += [thing["key"]] if "key" in thing else []

    def volume_file(self, method: str, volume: dict[str, Any], body: bytes | None, *also: int) -> Reply:
        token = self.call("GET", f"/volumes/{volume['volumeID']}").json["token"]
        path = f"/volumecontent/{volume['volumeID']}/file?path=/name" + "&force=true" * bool(body)
        return self.call(method, path, body, *also, Authorization=f"Bearer {token}", **OCTETS)

    def replace_things(self, _: Sandbox) -> None:
        """A secret, a volume and a key. Each has a name of its own, which a second try finds taken."""
        for path, things in self.things.items():
            name = f"{self.name}-{secrets.token_hex(4)}"
            body = {"name": name} | ({"value": "hidden"} if path == "/secrets" else {})
            reply = self.call("POST", path, body, again=(400, 409))
            things[name] = reply.json if reply.status < 300 else self.listed(path)[name]
            if path == "/volumes":
                self.volume_file("PUT", things[name], name.encode())
            if len(things) > 1:
                self.remove(path, things.pop(next(iter(things))))

    def step(self) -> None:
        """Deals the calls like cards, so that a short run has every kind."""
        if len(self.sandboxes) < KEPT:
            self.create()
            return
        if not self.deck:
            resting = [self.pause, self.suspend, self.stop]
            self.deck = [*resting, self.checkpoint, self.snapshot, self.replace_things, *[self.live_briefly] * 2]
            self.dice.shuffle(self.deck)
        box = self.sandboxes[self.steps % KEPT]
        self.check(box)
        self.write(box)
        self.deck.pop()(box)
        self.steps += 1

    def verify(self, node_was_lost: bool) -> None:
        """All that it was promised is there, and nothing else. Of a volume on a lost node, that is only its backup."""
        listed = self.call("GET", f"/v2/sandboxes?metadata=client%3D{self.name}").json
        assert sorted(each["sandboxID"] for each in listed) == sorted(box.id for box in self.sandboxes)
        for sandbox in self.killed:
            assert self.call("GET", f"/sandboxes/{sandbox}", None, 404).status == 404
        for box in self.sandboxes:
            self.check(box)
            assert not box.create_again or box.create_again() == box.id
        for volume in self.things["/volumes"].values():
            reply = self.volume_file("GET", volume, None, 404)
            assert reply.body == volume["name"].encode() or (reply.status == 404 and node_was_lost), reply
        for name in self.templates:
            self.check(box := self.create(name))
            self.kill(box)
        for path, things in self.things.items():
            assert self.listed(path).keys() == things.keys()
        keys = {key["key"]: 200 for key in self.things[KEYS].values() if "key" in key}
        for key, status in (keys | dict.fromkeys(self.revoked, 401)).items():
            assert self.call("GET", "/v2/sandboxes", None, 401, **{"X-API-Key": key}).status == status

    def clear(self) -> None:
        for box in list(self.sandboxes):
            self.kill(box)
        for name in self.templates:
            self.call("DELETE", f"/templates/{name}", again=(404,))
        for path, things in self.things.items():
            for thing in things.values():
                self.remove(path, thing)


class Load:
    """Runs from entering the context, which waits until it is under way, until finish()."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        seed = secrets.randbelow(10**6)
        print(f"seed {seed}")
        self.clients = [Client(cluster, seed + number) for number in range(CLIENTS)]
        self.over = threading.Event()
        self.threads = ThreadPoolExecutor(CLIENTS)
        self.jobs: list[Future[None]] = []

    def __enter__(self) -> "Load":
        self.jobs = [self.threads.submit(self.run, client) for client in self.clients]
        try:
            self.await_steps(2)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.over.set()
        self.cluster.mend()
        self.threads.shutdown()

    def run(self, client: Client) -> None:
        while not self.over.is_set():
            client.step()

    def wait(self, condition: Callable[[], object], what: str) -> None:
        wait_for(lambda: condition() or any(job.done() for job in self.jobs), what, 2 * PATIENCE)
        for job in self.jobs:
            if job.done():
                job.result()

    def await_steps(self, more: int) -> None:
        wanted = {client: client.steps + more for client in self.clients}
        self.wait(lambda: all(client.steps >= steps for client, steps in wanted.items()), "the clients to get on")

    def await_failures(self) -> None:
        before = sum(client.retries for client in self.clients)
        self.wait(lambda: sum(client.retries for client in self.clients) >= before + CLIENTS, "calls to fail")

    def recovered(self) -> set[str]:
        return {sandbox for client in self.clients for sandbox in client.recovered}

    def each(self, action: Callable[[Client], None]) -> None:
        list(self.threads.map(action, self.clients))

    def finish(self, node_was_lost: bool) -> None:
        self.cluster.mend()
        self.await_steps(1)
        self.over.set()
        for job in self.jobs:
            job.result()
        self.each(lambda client: client.verify(node_was_lost))
