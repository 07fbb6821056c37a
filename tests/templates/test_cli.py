"""E2B's command line, with only the exported variables; and alcove's own for templates."""

import json
import os
import pty
import re
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.harness import ALCOVE, ROOT, Server, wait_for
from tests.templates.building import build, fresh_name, on_base

CLI = ROOT / "compat-tests/js/node_modules/.bin/e2b"


@pytest.fixture(scope="module")
def own():
    with Server("templates: {aliases: {base: [registry.test/plain]}}") as running:
        yield running


class Cli:
    def __init__(self, server: Server, home) -> None:
        self.options = {"env": {"PATH": os.environ["PATH"], "HOME": str(home), **server.env}, "cwd": home}

    def __call__(self, *words: str, input: str = "", status: int = 0) -> str:
        done = subprocess.run([CLI, *words], input=input, capture_output=True, text=True, **self.options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def json(self, *words: str):
        return json.loads(self(*words, "--format", "json"))

    def create(self, template: str) -> str:
        return re.search(r"[0-9a-f]{32}", self("sandbox", "create", "--detach", template))[0]

    @contextmanager
    def terminal(self, *words: str):
        """Yields a function that types a line and waits for some text. CI=1 keeps it from looking for updates."""
        ours, theirs = pty.openpty()
        subprocess.run(["stty", "rows", "24", "cols", "80"], stdin=theirs, check=True)
        options = self.options | {"env": self.options["env"] | {"CI": "1"}}
        process = subprocess.Popen([CLI, *words], stdin=theirs, stdout=theirs, stderr=theirs, **options)
        os.close(theirs)

        def exchange(line: str, awaited: bytes) -> None:
            os.write(ours, line.encode())
            seen = b""
            while awaited not in seen:
                seen += os.read(ours, 4096)

        try:
            exchange("", b"user@")
            yield exchange
            os.write(ours, b"exit\r")
            with suppress(OSError):
                while os.read(ours, 4096):
                    pass
            assert process.wait() == 0
        finally:
            process.kill()
            process.wait()
            os.close(ours)


@pytest.fixture
def e2b(own, tmp_path):
    return Cli(own, tmp_path)


def test_a_sandbox_from_create_to_kill(e2b):
    id = e2b.create("base")
    assert [each["sandboxId"] for each in e2b.json("sandbox", "list")] == [id]
    assert e2b("sandbox", "exec", id, "tr", "a-z", "A-Z", input="piped\n") == "PIPED\n"
    assert e2b("sandbox", "exec", "-u", "root", id, "sh", "-c", "whoami; exit 7", status=7) == "root\n"
    with e2b.terminal("sandbox", "connect", id) as exchange:
        exchange("echo $((6 * 7))\r", b"42\r")
    assert "Process exited" in e2b("sandbox", "logs", id)
    wait_for(lambda: "CPU" in e2b("sandbox", "metrics", id), "a sample")
    e2b("sandbox", "kill", id)
    assert e2b.json("sandbox", "list") == []


def test_create_opens_a_terminal(e2b):
    with e2b.terminal("sandbox", "create") as exchange:
        exchange("echo $((6 * 7))\r", b"42\r")
    wait_for(lambda: e2b.json("sandbox", "list") == [], "the sandbox to end with its terminal")


def test_a_template_from_a_dockerfile(e2b, tmp_path):
    name = fresh_name()
    (tmp_path / "page").write_text("served")
    (tmp_path / "Dockerfile").write_text(
        "FROM registry.test/plain\nRUN useradd app\nWORKDIR /srv\nCOPY page .\nUSER app\n"
    )
    start = ["--cmd", "python3 -m http.server", "--ready-cmd", "curl -fs localhost:8000"]
    e2b("template", "create", name, *start, "--cpu-count", "1", "--memory-mb", "512")
    assert [(each["aliases"], each["memoryMB"]) for each in e2b.json("template", "list")] == [([name], 512)]
    assert name in e2b("template", "list")

    id = e2b.create(name)
    assert e2b("sandbox", "exec", id, "sh", "-c", "whoami; pwd; curl -s localhost:8000/page") == "app\n/srv\nserved"
    e2b("sandbox", "kill", id)
    e2b("template", "delete", "--yes", name)
    assert e2b.json("template", "list") == []


def test_alcoves_own_command(own):
    def alcove(*words: str):
        command = [ALCOVE, "template", *words, "--data-dir", own.data_dir]
        return subprocess.run(command, capture_output=True, text=True)

    def listed() -> dict[str, str]:
        return {line.split()[0]: line.split()[1] for line in alcove("list").stdout.splitlines()[1:]}

    name = build(on_base(), **own.sdk_options).name
    assert listed().items() >= {name: "ready", "base": "ready", "desktop": "not"}.items()
    assert alcove("remove", name).returncode == 0 and name not in listed()
    for words, why in [(["remove", name], "not found"), (["build", name], "no built-in"), (["make"], "template list")]:
        refused = alcove(*words)
        assert refused.returncode != 0 and why in refused.stderr
