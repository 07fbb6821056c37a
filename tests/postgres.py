"""Runs a real PostgreSQL in a scratch directory, with a password and with pg_stat_statements.

`python -m tests.postgres -- CMD...` runs CMD against a fresh one. ALCOVE_TEST_POSTGRES is its superuser's URL.
"""

import csv
import io
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self

from tests.harness import ROOT, wait_for
from tests.s3 import HOST, free_ports

UNPACKED = ROOT / "build" / "postgres"
PROGRAMS = "usr/lib/postgresql/*/bin/postgres"
USER = "alcove"


def find_programs() -> Path | None:
    """Those that scripts/postgres.sh has unpacked, or else the host's."""
    return next((program.parent for root in (UNPACKED, Path("/")) for program in root.glob(PROGRAMS)), None)


def available() -> bool:
    return find_programs() is not None


class Postgres:
    """A context manager. After stop() or crash(), start() brings it back at the same address, with the same data.

    `network` enters the namespace that has the address `host`. `settings` are those of postgresql.conf.
    """

    def __init__(
        self,
        host: str = HOST,
        network: Callable[[], AbstractContextManager[None]] = nullcontext,
        parent: Path | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self._network = network
        self._parent = parent
        self._settings = dict(settings or {})
        self._password = secrets.token_hex(16)
        self._process: subprocess.Popen[bytes] | None = None
        self.host = host
        [self.port] = free_ports(1)
        self.url = f"postgresql://{USER}:{self._password}@{host}:{self.port}/postgres"

    def __enter__(self) -> Self:
        self._directory = Path(tempfile.mkdtemp(prefix="alcove-postgres-", dir=self._parent))
        self.log = self._directory / "log"
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.crash()
        shutil.rmtree(self._directory)

    def _initialise(self) -> None:
        programs = find_programs()
        if programs is None:
            raise RuntimeError("PostgreSQL is not installed: `sudo scripts/test unit` unpacks it")
        if programs.is_relative_to(UNPACKED):  # Its user may be unable to reach the checkout.
            unused = shutil.ignore_patterns("bitcode", "doc", "locale", "man")
            shutil.copytree(UNPACKED / "usr", self._directory / "usr", symlinks=True, ignore=unused)
            programs = self._directory / programs.relative_to(UNPACKED)
        self._programs = programs

        self._options: dict[str, Any] = {"cwd": self._directory, "env": {}, "stdin": subprocess.DEVNULL}
        password = self._directory / "password"
        password.write_text(self._password)
        if os.geteuid() == 0:  # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self._directory, password):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        access = [f"--username={USER}", f"--pwfile={password}", "--auth-local=trust", "--auth-host=scram-sha-256"]
        self._run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", *access, "data")
        with (self._directory / "data" / "pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet scram-sha-256\n")

    def _run(self, program: str, *arguments: str) -> str:
        done = subprocess.run([self._programs / program, *arguments], capture_output=True, text=True, **self._options)
        if done.returncode != 0:
            raise RuntimeError(f"{program} ended with status {done.returncode}:\n{done.stderr}")
        return str(done.stdout)

    def start(self) -> None:
        """Returns once it takes queries."""
        if self._process is not None:
            return
        settings = {
            "listen_addresses": self.host,
            "port": self.port,
            "unix_socket_directories": self._directory,
            "shared_preload_libraries": "pg_stat_statements",
            "dynamic_shared_memory_type": "mmap",  # Leaves nothing in /dev/shm.
            "jit": "off",
            "max_connections": 200,
            **self._settings,
        }
        command = [str(self._programs / "postgres"), "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]
        with self.log.open("ab") as output, self._network():
            self._process = process = subprocess.Popen(command, stdout=output, stderr=output, **self._options)

        def is_ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"PostgreSQL did not start:\n{self.log.read_text(errors='replace')[-4000:]}")
            try:
                self.sql("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
            except RuntimeError:
                return False
            return True

        wait_for(is_ready, "PostgreSQL to start", timeout=90)

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """A fast shutdown, as in a planned restart."""
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None

    def crash(self) -> None:
        """An immediate shutdown, after which it has to replay its log."""
        self.stop(signal.SIGQUIT)

    def sql(self, statements: str, database: str = "postgres") -> list[list[str]]:
        """The rows, as text, with NULL empty. It raises RuntimeError if a statement fails."""
        where = [f"--host={self._directory}", f"--port={self.port}", f"--username={USER}", f"--dbname={database}"]
        output = self._run("psql", "--no-psqlrc", "--quiet", "--tuples-only", "--csv", *where, "-c", statements)
        return [row or [""] for row in csv.reader(io.StringIO(output))]

    def environment(self) -> dict[str, str]:
        return {"ALCOVE_TEST_POSTGRES": self.url}


def main(arguments: list[str]) -> int:
    if len(arguments) < 2 or arguments[0] != "--":
        print("usage: python -m tests.postgres -- CMD...", file=sys.stderr)
        return 2
    with Postgres() as server:
        return subprocess.run(arguments[1:], env=os.environ | server.environment(), check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
