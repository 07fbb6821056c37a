"""Fixtures for the tests that drive the server with E2B's Python SDK."""

import pytest
from e2b import AsyncSandbox, Sandbox

from tests.harness import resident_bytes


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
    """The most that the server and a sandbox's envd have each had resident so far, in MiB."""

    def measure(sandbox):
        envd_kib = sandbox.commands.run("awk '/^VmHWM/ { print $2 }' /proc/1/status", user="root").stdout
        return resident_bytes(server.process.pid, "VmHWM") / 2**20, int(envd_kib) / 2**10

    return measure
