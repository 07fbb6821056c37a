"""One client: its calls, and what each of them means for its model."""

import random
import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from uuid import uuid4

from tests.blackbox.wire import OCTETS, encode
from tests.chaos.api import Api, CallError, native_path, short_id
from tests.chaos.model import STATES, Contents, Sandbox, State
from tests.harness import wait_for
from tests.lab import plan

KEPT_AT_MOST = 4
FOR_EVER = 86400
HOSTS = (plan.COM, plan.ORG)
READ_BACK = "for place in /home/user /dev/shm; do grep -rs '' $place --include='mark-*' || :; done"
TRY_HOST = "(exec 3<>/dev/tcp/{0}/7 && echo {0} >&3 && head -1 <&3) 2>/dev/null"

RUNNING, ASLEEP, OFF, GONE = State


class Client:
    def __init__(self, api: Api, name: str, seed: int) -> None:
        self.api, self.weather, self.name = api, api.weather, name
        self.dice = random.Random(f"{seed} {name}")
        self.sandboxes: list[Sandbox] = []
        self.snapshots: dict[str, Contents] = {}
        self.volume = api.e2b("POST", "/volumes", {"name": name}).json
        self.volume_files: dict[str, set[bytes]] = {}
        self.counts: Counter[str] = Counter()
        self.could_become: set[State] = set()  # What the call under way may do to its sandbox.

    def step(self, brief_share: float) -> None:
        """Most sandboxes live briefly, as they do in real use. A few are put through everything."""
        if self.dice.random() < brief_share:
            box = self.create()
            for call in (self.write, self.check):
                if box.state is RUNNING:
                    self.attempt(call, box)
            self.delete(box)
        elif len(self.sandboxes) < 2:
            self.create()
        elif len(self.sandboxes) > KEPT_AT_MOST:
            self.retire(self.dice.choice(self.sandboxes))
        else:
            box = self.dice.choice(self.sandboxes)
            self.catch_up(box)
            weights = self.calls_for(box.state)
            self.attempt(self.dice.choices(list(weights), list(weights.values()))[0], box)

    def calls_for(self, state: State) -> dict[Callable[[Sandbox], object], int]:
        always: dict[Callable[[Sandbox], object], int] = {self.roll_back: 2, self.use_volume: 1, self.use_snapshot: 1}
        if state is not RUNNING:
            return {self.wake: 8, self.delete: 1, **always}
        resting = {self.pause: 3, self.suspend: 2, self.stop: 2}
        copying = {self.fork: 2, self.snapshot: 1, self.checkpoint: 2}
        return {self.write: 8, self.check: 3, self.set_policy: 2, self.reach: 3, **resting, **copying, **always}

    def attempt(self, call: Callable[[Sandbox], object], box: Sandbox) -> bool:
        changes = self.weather.changes
        self.could_become = set()
        self.counts[call.__name__] += 1
        try:
            call(box)
            return True
        except CallError as error:
            excused = not self.weather.calm_since(changes) or box.struck
            assert excused, f"{call.__name__} failed with no fault: {error}\n{box}"
        self.counts["failed calls"] += 1
        self.observe(box, self.could_become)
        return False

    def catch_up(self, box: Sandbox) -> None:
        if box.struck:
            self.observe(box, set())

    def state_of(self, sandbox: str) -> State | None:
        """None while it is between states."""
        reply = self.api.insist(lambda: self.api.native("GET", native_path(sandbox), also=404))
        return GONE if reply.status == 404 else STATES.get(reply.json["state"])

    def observe(self, box: Sandbox, possible: set[State]) -> None:
        blows = box.blows
        self.weather.await_calm()
        state = wait_for(lambda: self.state_of(box.id), f"{box.id} to settle", 120)
        assert state in {box.state, *possible} or (state is OFF and box.struck), f"{state} is not right for {box}"
        box.contents, box.blows_seen = box.saved(memory=True), blows
        self.become(box, state)

    def become(self, box: Sandbox, state: State) -> None:
        box.state = state
        if state is OFF:
            box.contents = box.contents.without_memory()

    def change(self, box: Sandbox, state: State, through_e2b: tuple[str, Any], verb: str) -> None:
        self.could_become = {state}
        if self.natively():
            self.api.order("POST", f"{native_path(box.id)}:{verb}")
        else:
            self.api.e2b("POST", f"/sandboxes/{box.id}/{through_e2b[0]}", through_e2b[1])
        self.become(box, state)

    def natively(self) -> bool:
        return self.dice.random() < 0.5

    def adopt(self, box: Sandbox) -> Sandbox:
        self.counts["sandboxes"] += 1
        self.sandboxes.append(box)
        return box

    def create(self, template: str = "base") -> Sandbox:
        metadata, key = {"client": self.name}, uuid4().hex
        if self.natively() and template == "base":
            body = {"template": template, "metadata": metadata}
            made = self.api.insist(lambda: self.api.order("POST", "/v1/sandboxes", body))
            return self.adopt(Sandbox(short_id(made["sandbox_id"])))
        fields = {"templateID": template, "timeout": FOR_EVER, "metadata": metadata}
        made = self.api.insist(lambda: self.api.e2b("POST", "/v2/sandboxes", fields, key)).json
        box = Sandbox(made["sandboxID"], self.snapshots.get(template, Contents()), token=made["envdAccessToken"])
        box.template = template
        return self.adopt(box)

    def delete(self, box: Sandbox) -> None:
        if self.natively():
            self.api.order("DELETE", native_path(box.id))
        else:
            self.api.insist(lambda: self.api.e2b("DELETE", f"/sandboxes/{box.id}", also=404))
        self.sandboxes.remove(box)
        wait_for(lambda: self.state_of(box.id) is GONE, f"{box.id} to be gone")

    def retire(self, box: Sandbox) -> None:
        """Checks it once more, however many tries that takes."""
        self.catch_up(box)
        while not self.attempt(self.check if box.state is RUNNING else self.wake, box):
            pass
        self.delete(box)

    def token_of(self, box: Sandbox) -> str:
        box.token = box.token or self.api.e2b("GET", f"/sandboxes/{box.id}").json["envdAccessToken"]
        return box.token

    def put(self, box: Sandbox, directory: str) -> frozenset[str]:
        name = f"mark-{secrets.token_hex(6)}"
        path, before = f"{directory}/{name}", box.contents
        box.contents = replace(before, doubtful=before.doubtful | {name})
        if self.natively():
            body = {"path": path, "data_base64": encode(name.encode())}
            self.api.native("POST", f"{native_path(box.id)}/files:write", body)
        else:
            headers = {"E2b-Sandbox-Id": box.id, "X-Access-Token": self.token_of(box), **OCTETS}
            self.api.request("POST", f"/files?path={path}", name.encode(), headers)
        box.contents = before
        return frozenset({name})

    def write(self, box: Sandbox) -> None:
        box.contents = replace(box.contents, files=self.put(box, "/home/user") | box.contents.files)
        box.contents = replace(box.contents, memory=self.put(box, "/dev/shm") | box.contents.memory)

    def check(self, box: Sandbox) -> None:
        found: dict[str, set[str]] = {"/home/user": set(), "/dev/shm": set()}
        for line in self.api.run(box.id, self.token_of(box), READ_BACK).splitlines():
            path, _, text = line.partition(":")
            directory, _, name = path.rpartition("/")
            if name not in box.contents.doubtful:
                assert text == name, f"{line!r} in {box}"
                found[directory].add(name)
        expected = box.saved(memory=True)
        assert found["/home/user"] == expected.files, f"it has the files {found['/home/user']}: {box}"
        memory = found["/dev/shm"]
        assert memory <= expected.memory if expected.may_forget else memory == expected.memory, f"{memory} in {box}"

    def set_policy(self, box: Sandbox) -> None:
        host = self.dice.choice(HOSTS)
        box.reaches = box.reaches and box.reaches | {host}
        self.api.e2b("PUT", f"/sandboxes/{box.id}/network", {"allowOut": [host], "denyOut": ["0.0.0.0/0"]})
        box.reaches = {host}

    def reach(self, box: Sandbox) -> None:
        if not box.reaches:
            self.set_policy(box)
        script = "; ".join(map(TRY_HOST.format, HOSTS)) + "; :"
        reached = set(self.api.run(box.id, self.token_of(box), script).split())
        assert len(reached) <= 1 and reached <= box.reaches, f"it reached {reached}: {box}"
        if not reached:
            raise CallError("its one host is out of reach")

    def pause(self, box: Sandbox) -> None:
        self.change(box, ASLEEP, ("pause", {}), "pause")

    def suspend(self, box: Sandbox) -> None:
        self.change(box, ASLEEP, ("pause", {}), "suspend")

    def stop(self, box: Sandbox) -> None:
        self.change(box, OFF, ("pause", {"memory": False}), "stop")

    def wake(self, box: Sandbox) -> None:
        self.change(box, RUNNING, ("connect", {"timeout": FOR_EVER}), "start" if box.state is OFF else "wake")
        self.check(box)

    def checkpoint(self, box: Sandbox) -> None:
        memory = self.dice.random() < 0.5
        result = self.api.order("POST", f"{native_path(box.id)}:checkpoint", {"memory": memory})
        box.checkpoints.append((result["controller_response"]["snapshot_name"], box.saved(memory)))
        if len(box.checkpoints) > 20:
            self.retire(box)

    def roll_back(self, box: Sandbox) -> None:
        if box.checkpoints:
            name, contents = self.dice.choice(box.checkpoints)
            self.api.order("POST", f"{native_path(box.id)}:rollback", {"snapshot_name": name, "auto_restart": True})
            box.state, box.contents = RUNNING, contents
            self.check(box)

    def listed(self) -> set[str]:
        path = f"/v2/sandboxes?metadata=client%3D{self.name}"
        return {entry["sandboxID"] for entry in self.api.insist(lambda: self.api.e2b("GET", path)).json}

    def fork(self, box: Sandbox) -> None:
        count = self.dice.randint(1, 2)
        try:
            if self.natively():
                results = self.api.order("POST", f"{native_path(box.id)}:fork", {"count": count})["results"]
                children = [short_id(result["sandbox_id"]) for result in results if result["ok"]]
            else:
                body = {"count": count, "timeout": FOR_EVER}
                results = self.api.e2b("POST", f"/sandboxes/{box.id}/fork", body).json
                children = [result["sandbox"]["sandboxID"] for result in results if "sandbox" in result]
        except CallError:
            self.weather.await_calm()
            self.inherit(box, self.listed() - {known.id for known in self.sandboxes})  # Never announced, but whole.
            raise
        self.inherit(box, set(children))
        if len(children) < count:
            raise CallError(f"a fork gave {results}")

    def inherit(self, parent: Sandbox, children: set[str]) -> None:
        for child in sorted(children):
            self.adopt(Sandbox(child, parent.saved(memory=True), reaches=set(parent.reaches), template=parent.template))

    def snapshot(self, box: Sandbox) -> None:
        name, memory = f"{self.name}-{secrets.token_hex(4)}", self.dice.random() < 0.5
        try:
            self.api.e2b("POST", f"/sandboxes/{box.id}/snapshots", {"name": name, "memory": memory})
        except CallError:
            self.drop_snapshot(name)
            raise
        self.snapshots[name] = box.saved(memory)
        unused = [name for name in self.snapshots if all(other.template != name for other in self.sandboxes)]
        if len(unused) > 2:
            self.drop_snapshot(unused[0])

    def drop_snapshot(self, name: str) -> None:
        self.api.insist(lambda: self.api.e2b("DELETE", f"/templates/{name}", also=404))
        self.snapshots.pop(name, None)

    def use_snapshot(self, _: Sandbox) -> None:
        if self.snapshots:
            self.attempt(self.check, self.create(self.dice.choice(sorted(self.snapshots))))

    def volume_file(self, method: str, name: str, body: bytes | None = None) -> bytes:
        path = f"/volumecontent/{self.volume['volumeID']}/file?path=/{name}"
        headers = {"Authorization": f"Bearer {self.volume['token']}", **OCTETS}
        reply = self.api.request(method, path, body, headers, also=404)
        return b"" if reply.status == 404 else reply.body

    def check_volume_file(self, name: str) -> None:
        found = self.api.insist(lambda: self.volume_file("GET", name))
        assert found in self.volume_files.setdefault(name, {b""}), f"{name} in the volume {self.name}"

    def use_volume(self, _: Sandbox) -> None:
        name, content = f"file-{self.dice.randrange(8)}", self.dice.randbytes(self.dice.randint(1, 300_000))
        self.check_volume_file(name)
        self.volume_files[name].add(content)
        self.volume_file("PUT", name, content)
        self.volume_files[name] = {content}

    def finish(self) -> None:
        """With the faults over: all that it was promised is there, and nothing else."""
        assert self.listed() == {box.id for box in self.sandboxes}
        for name in self.volume_files:
            self.check_volume_file(name)
        for name in self.snapshots:
            self.create(name)
        for box in list(self.sandboxes):
            self.retire(box)
        for name in list(self.snapshots):
            self.drop_snapshot(name)
        self.api.e2b("DELETE", f"/volumes/{self.volume['volumeID']}")
