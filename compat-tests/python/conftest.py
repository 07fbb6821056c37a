"""Fixtures for the tests that drive the server with E2B's Python SDK."""

import pytest
from e2b import AsyncSandbox, Sandbox

from tests.harness import Server, resident_bytes, wait_for

AT_ONCE = "snapshots:\n  suspend_after_seconds: 0\n  keep_local_seconds: 0\n"

KEEPER = """
import os, secrets, socket
value = secrets.token_hex(16)
listener = socket.create_server(("127.0.0.1", 7000))
while True:
    with listener.accept()[0] as client:
        client.sendall(f"{os.getpid()} {value}".encode())
"""


class Keeper:
    """A process that draws a random value, holds it only in memory, and tells it with its pid to whoever connects."""

    def __init__(self, sandbox):
        handle = sandbox.commands.run(f"exec python -c '{KEEPER}'", background=True, timeout=0)
        handle.disconnect()
        self.answer = wait_for(lambda: self.ask(sandbox), "the keeper to listen")
        assert self.answer.split()[0] == str(handle.pid)

    @staticmethod
    def ask(sandbox):
        """Empty if nothing listens."""
        return sandbox.commands.run("cat </dev/tcp/127.0.0.1/7000 || true").stdout

    def lives_in(self, sandbox):
        answer = self.ask(sandbox)
        assert answer in ("", self.answer)
        return answer == self.answer


class SuspendingServer(Server):
    """Sends a paused sandbox to storage at once, and keeps no copy of it."""

    def __init__(self, config=""):
        super().__init__(AT_ONCE + config)

    def create(self, **options):
        return Sandbox.create(**options, **self.sdk_options)

    def logged(self, sandbox, message):
        entries = self.api("GET", f"/v2/sandboxes/{sandbox.sandbox_id}/logs").json["logs"]
        return [entry["fields"] for entry in entries if entry["message"] == message]

    def await_storage(self, sandbox, uploads):
        """Waits until the host holds nothing of any sandbox. Returns the bytes of each of this one's uploads."""
        wait_for(lambda: len(self.logged(sandbox, "Snapshot stored")) == uploads, "the upload", timeout=90)
        pool = self.data_dir / "pool/snapshots"
        wait_for(lambda: not self.slots() and not any(pool.iterdir()), "the local copy to go")
        return [int(fields["uploaded_bytes"]) for fields in self.logged(sandbox, "Snapshot stored")]

    def suspend(self, sandbox):
        uploads = len(self.logged(sandbox, "Snapshot stored"))
        assert sandbox.pause() is True
        return self.await_storage(sandbox, uploads + 1)


@pytest.fixture(scope="session")
def criu(server):
    """Skips a test that needs memory to be saved, where the server says that it cannot."""
    _, found, why = server.servers[0].log.read_text().partition("will hold only the disk: ")
    if found:
        pytest.skip(f"needs CRIU: {why.splitlines()[0]}")


@pytest.fixture
def keeper():
    return Keeper


@pytest.fixture(scope="session")
def suspending_server(criu):
    return SuspendingServer


@pytest.fixture
def create(server):
    """Sandbox.create, for sandboxes that end with the test."""
    created = []

    def create_one(**options):
        created.append(Sandbox.create(**options))
        return created[-1]

    yield create_one
    for sandbox in created:
        sandbox.kill()


@pytest.fixture
async def async_sandbox(server):
    async with await AsyncSandbox.create() as created:
        yield created


@pytest.fixture
def sh(sandbox):
    """Runs a command that must succeed in the test's sandbox, and returns its output."""
    return lambda command, **options: sandbox.commands.run(command, **options).stdout


@pytest.fixture
def read_until():
    """Reads a command's or a terminal's output up to the piece that completes a text, and leaves the stream open."""
    streams = {}

    def read(handle, text):
        if handle not in streams:
            streams[handle] = iter(handle)
        seen = ""
        for stdout, _, terminal in streams[handle]:
            seen += stdout or (terminal or b"").decode(errors="replace")
            if text in seen:
                return seen
        pytest.fail(f"the output ended without {text!r}: {seen!r}")

    return read


@pytest.fixture
def peak_memory(server):
    """The most that each server and a sandbox's envd have each had resident so far, in MiB."""

    def measure(sandbox):
        envd_kib = sandbox.commands.run("awk '/^VmHWM/ { print $2 }' /proc/1/status", user="root").stdout
        return *(resident_bytes(each.process.pid, "VmHWM") / 2**20 for each in server.servers), int(envd_kib) / 2**10

    return measure
