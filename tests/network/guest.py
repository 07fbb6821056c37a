"""A sandbox of the official SDK, with probe.py inside: `guest.tcp(plan.COM, plan.ECHO)` runs that function there."""

import ast
import shlex
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import run

from e2b import Sandbox

from tests.blackbox.wire import alive
from tests.harness import Server, read_or_empty, wait_for
from tests.lab import Contact, Lab, plan
from tests.network import probe

ALL = "0.0.0.0/0"
MIB = 1 << 20
# Refusing a datagram may be silent. A test waits only this long for that, and lets the lab show that nothing came.
GLANCE = 0.03
NO_REPLY = ("refused", "silent")
GATEWAYS: dict[Path, set[int]] = defaultdict(set)


def only(*destinations: str, **more) -> dict:
    """A policy that allows just these."""
    return {"allow_out": list(destinations), "deny_out": [ALL], **more}


def rules(headers: dict[str, dict[str, str]]) -> dict:
    """Rules that set these headers for each name."""
    return {name: [{"transform": {"headers": values}}] for name, values in headers.items()}


class Guest:
    def __init__(self, server: Server, sandbox: Sandbox) -> None:
        self.server = server
        self.sandbox = sandbox
        self.path = f"/sandboxes/{sandbox.sandbox_id}"
        self.line = None

    def install(self, lab: Lab) -> None:
        files = {"/lab/probe.py": Path(probe.__file__), "/lab/ca.pem": lab.ca.file}
        self.sandbox.files.write_files(
            [{"path": path, "data": file.read_text()} for path, file in files.items()], "root"
        )
        self.run("python3 /lab/probe.py /lab/socket </dev/null >/lab/log 2>&1")

    def run(self, command: str) -> str:
        return self.sandbox.commands.run(command, user="root", timeout=150).stdout

    def stay_on_the_line(self) -> None:
        """From now on one command carries all calls, one at a time. That is far quicker, but a pause ends it."""
        command = "exec socat - UNIX-CONNECT:/lab/socket"
        self.line = self.sandbox.commands.run(command, user="root", background=True, stdin=True, timeout=0)
        self.replies = iter(self.line)

    def call(self, function: str, *arguments, **options):
        request = repr((function, arguments, options))
        if self.line:
            self.line.send_stdin(f"{request}\n")
            reply = ""
            while not reply.endswith("\n"):
                reply += next(self.replies)[0] or ""
            return ast.literal_eval(reply)
        line = shlex.quote(request)
        return ast.literal_eval(self.run(f"printf '%s\\n' {line} | socat -t 150 - UNIX-CONNECT:/lab/socket"))

    def __getattr__(self, function: str):
        getattr(probe, function)
        return partial(self.call, function)

    def flow(self, address: str, port: int = plan.ECHO, **options) -> int:
        """A flow that must open."""
        flow = self.hold(address, port, **options)
        assert isinstance(flow, int), flow
        return flow

    def reaches(self, url: str) -> bool:
        return isinstance(self.get(url), dict)

    def events(self, kind: str) -> list[dict]:
        """The entries of its log with that `event`."""
        logs = self.server.api("GET", f"/v2{self.path}/logs").json["logs"]
        return [entry for entry in logs if (entry["fields"] or {}).get("event") == kind]

    def await_event(self, kind: str, text: str = "") -> dict:
        def find():
            return next((entry for entry in self.events(kind) if text in entry["message"]), None)

        return wait_for(find, f"{kind} with '{text}' in the log", 10)


@contextmanager
def unseen(lab: Lab, kind=Contact):
    """No event of this kind may reach the lab's hosts meanwhile."""
    mark = lab.mark()
    yield
    assert lab.since(mark, kind) == []


def gateway_pids(server: Server) -> list[int]:
    """This server's gateway, if it runs. Only its parentage tells, so ask once before the server restarts."""
    known = GATEWAYS[server.directory]
    known.update(int(pid) for pid in run(["pgrep", "-P", str(server.process.pid)], capture_output=True).stdout.split())
    known &= {pid for pid in known if alive(pid) and read_or_empty(Path(f"/proc/{pid}/comm")) == "alcove-gateway\n"}
    return sorted(known)
