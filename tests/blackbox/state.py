"""For tests of faults: a sandbox with something to lose, and an audit of what a server holds against its records."""

import copy
import json
import os
import secrets
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.blackbox.wire import Box, alive, listed, settles
from tests.harness import Server, read_or_empty, wait_for

SUSPEND_AT_ONCE = "snapshots: {suspend_after_seconds: 0}"
EVICT_AT_ONCE = "snapshots: {suspend_after_seconds: 0, keep_local_seconds: 0}"


class Keeper(Box):
    """A sandbox with a random value in a file that it never syncs, and another that is only in a process's memory."""

    def __init__(self, server: Server, **fields) -> None:
        super().__init__(server, **fields)
        self.write()
        self.output("mkfifo -m 666 /ask /answer")
        self.start(": keeper; value=$SRANDOM$SRANDOM; while read </ask; do echo $value >/answer; done")
        self.value = self.output("echo >/ask; cat /answer")

    def write(self) -> None:
        self.text = secrets.token_hex()
        assert self.upload("/kept", self.text.encode()).status == 200

    def holds(self) -> list[str]:
        """The file, and the value if its process is there."""
        return self.output(
            "cat /kept; echo; ! pgrep -f ': [k]eeper' >/dev/null || { echo >/ask; cat /answer; }"
        ).split()

    def assert_whole(self, memory: bool = True) -> None:
        assert self.holds() == ([self.text, self.value] if memory else [self.text])

    def assert_wakes(self, memory: bool = True) -> None:
        reply = self.post("connect", timeout=300)
        assert reply.status in (200, 201), reply.body
        self.assert_whole(memory)

    def pause(self, **fields) -> None:
        reply = self.post("pause", **fields)
        assert reply.status == 204, reply.body

    def snapshot(self, **fields) -> dict:
        reply = self.post("snapshots", **fields)
        assert reply.status == 201, reply.body
        return reply.json

    def copy_at(self, created: dict) -> "Keeper":
        """Another sandbox, which should hold what this one does."""
        other = copy.copy(self)
        other.attach(self.server, created)
        return other

    def copy_from(self, template: str) -> "Keeper":
        return self.copy_at(Box(self.server, templateID=template).created)

    def fork(self) -> "Keeper":
        reply = self.post("fork", timeout=300)
        assert reply.status == 201 and "sandbox" in reply.json[0], reply.body
        return self.copy_at(reply.json[0]["sandbox"])

    def stored(self, column: str = "state"):
        return query(self.server, f"SELECT {column} FROM sandboxes WHERE id = ?", self.id)[0]

    def await_storage(self, evicted: bool = False) -> None:
        """Waits until the snapshot that it rests in is in object storage, and perhaps only there."""
        sql = "SELECT manifest IS NULL FROM snapshots WHERE id = ? AND receipt IS NOT NULL"
        settles(lambda: query(self.server, sql, self.stored("snapshot")), [evicted])

    def snapshot_directory(self) -> Path:
        return self.server.data_dir / "pool/snapshots" / self.stored("snapshot")

    def host_pids(self) -> set[int]:
        files = [parent / self.stored("slot") / "cgroup.procs" for parent in self.server.cgroups()]
        return {int(pid) for file in files for pid in read_or_empty(file).split()}


def query(server: Server, sql: str, *arguments) -> list:
    """The first column."""
    with closing(sqlite3.connect(server.data_dir / "alcove.db", isolation_level=None, timeout=30)) as database:
        return [row[0] for row in database.execute(sql, arguments)]


def need_criu(server: Server) -> None:
    if why := server.servers[0].log.read_text().partition("will hold only the disk: ")[2]:
        pytest.skip(f"the server cannot save memory: {why.splitlines()[0]}")


def restart(server: Server, config: str = "", **variables: str) -> None:
    server.stop()
    server.configure(config)
    server.start(**variables)


def kill_guests(server: Server, slot: str = "*") -> None:
    groups = [group for parent in server.cgroups() for group in parent.glob(f"{slot}/") if group.is_dir()]
    pids = {int(pid) for group in groups for pid in read_or_empty(group / "cgroup.procs").split()}
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for state in (group / "freezer.state" for group in groups):  # On cgroup v1, the frozen do not even die.
        if read_or_empty(state).strip() == "FROZEN":
            with suppress(OSError):
                state.write_text("THAWED")
    wait_for(lambda: not any(map(alive, pids)), "the guests to die")


def fill_pool(server: Server, leaving: int) -> Path:
    """Returns the file that takes the space. The pool must be an image."""
    ballast = server.data_dir / "pool/ballast"
    with ballast.open("wb") as file:
        while True:
            subprocess.run(["sync", "--file-system", ballast], check=True)  # Only then is the free space right.
            space = os.statvfs(ballast)
            if (surplus := space.f_bavail * space.f_frsize - leaving) <= 0:
                return ballast
            os.posix_fallocate(file.fileno(), ballast.stat().st_size, max(surplus // 2, 32 << 20))


def criu_runs(server: Server, action: str = "") -> list[int]:
    """The CRIU processes that work on this server's snapshots."""
    mark = f"{action}\0--images-dir={server.directory}"
    return [int(path.parent.name) for path in Path("/proc").glob("[0-9]*/cmdline") if mark in read_or_empty(path)]


def stored_objects(server: Server) -> list[Path]:
    return sorted(server.data_dir.glob("storage/*/*"))


def litter(server: Server) -> dict:
    """All that is on the host and in no record, or the other way round."""
    slots = set(query(server, "SELECT slot FROM sandboxes WHERE state <> 'deleted' AND slot <> ''"))
    local = set(query(server, "SELECT id FROM snapshots WHERE manifest IS NOT NULL"))
    receipts = map(json.loads, query(server, "SELECT receipt FROM snapshots WHERE receipt IS NOT NULL"))
    objects = {name for receipt in receipts for name in (receipt["index"], *receipt["packs"])}
    found = {
        "slots": server.slots() ^ slots,
        "loop devices": {Path(file).name for file in server.loop_devices() if "/pool/" in file} - slots,
        "snapshots": set(os.listdir(server.data_dir / "pool/snapshots")) ^ local,
        "objects": {path.name for path in stored_objects(server)} ^ objects,
        "operations": query(server, "SELECT kind FROM operations WHERE state = 'running'"),
        "processes": criu_runs(server),
    }
    return {kind: items for kind, items in found.items() if items}


def assert_tidy(server: Server) -> None:
    settles(lambda: litter(server), {})


def assert_empties(server: Server) -> None:
    """Deleting every sandbox and snapshot leaves nothing."""
    for name in listed(server):
        assert server.api("DELETE", f"/sandboxes/{name}").status == 204
    for snapshot in server.api("GET", "/snapshots").json:
        assert server.api("DELETE", f"/templates/{snapshot['snapshotID'].replace('/', '%2F')}").status == 204
    settles(lambda: (query(server, "SELECT kind FROM snapshots"), server.slots(), litter(server)), ([], set(), {}))
