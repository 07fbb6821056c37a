"""Runs a real S3 service, SeaweedFS, on loopback. It checks signatures, and refuses requests that have none.

`python -m tests.s3 -- CMD...` runs CMD against a fresh one, which the variables ALCOVE_TEST_S3_* describe.
"""

import hashlib
import hmac
import http.client
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
START_TIMEOUT = 90
PORT_OPTIONS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def find_weed() -> str | None:
    return shutil.which(ROOT / "build" / "seaweedfs" / "bin" / "weed") or shutil.which("weed")


def available() -> bool:
    return find_weed() is not None


def free_ports(count: int) -> list[int]:
    """Below the range that outgoing connections use, so that none takes a port while the service is stopped."""
    ports: list[int] = []
    with ExitStack() as held:
        while len(ports) < count:
            port = 20000 + secrets.randbelow(12000)
            try:
                held.enter_context(socket.create_server((HOST, port)))
            except OSError:
                continue
            ports.append(port)
    return ports


class S3Server:
    """A context manager. After stop(), start() brings the service back at the same address, with the same objects.

    `network` enters the namespace that has the address `host`.
    """

    available = staticmethod(available)

    def __init__(
        self,
        host: str = HOST,
        network: Callable[[], AbstractContextManager[None]] = nullcontext,
        parent: Path | None = None,
    ) -> None:
        self._host = host
        self._network = network
        self._parent = parent
        self._ports = dict(zip(PORT_OPTIONS, free_ports(len(PORT_OPTIONS)), strict=True))
        self._address = f"{host}:{self._ports['s3.port']}"
        self._process: subprocess.Popen[bytes] | None = None
        self.endpoint = f"http://{self._address}"
        self.bucket = "snapshots"
        self.access_key_id = secrets.token_hex(10).upper()
        self.secret_access_key = secrets.token_urlsafe(30)

    def __enter__(self) -> Self:
        self._directory = Path(tempfile.mkdtemp(prefix="alcove-s3-", dir=self._parent))
        credentials = {"accessKey": self.access_key_id, "secretKey": self.secret_access_key}
        identity = {"name": "test", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
        (self._directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        shutil.rmtree(self._directory)

    def start(self) -> None:
        """Returns once an object can be written."""
        weed = find_weed()
        if weed is None:
            raise RuntimeError("SeaweedFS is not installed: no `weed` in build/seaweedfs/bin or on PATH")
        if self._process is not None:
            return
        options: dict[str, object] = {
            **self._ports,
            "dir": self._directory,
            "ip": self._host,
            "ip.bind": self._host,
            "filer": "true",
            "filer.localSocket": self._directory / "filer.sock",
            "master.peers": "none",  # Skips the election.
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "s3": "true",
            "s3.config": self._directory / "s3.json",
            "s3.iam": "false",
            "s3.ip.bind": self._host,
            "s3.localSocket": self._directory / "s3.sock",
            "s3.port.iceberg": 0,
            "volume.max": 64,
            "volume.minFreeSpace": "100MiB",
            "volume.preStopSeconds": 0,
        }
        log = self._directory / "log"
        with log.open("ab") as output, self._network():
            self._process = subprocess.Popen(
                [weed, "-logtostderr", "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self._directory,
                env={"HOME": str(self._directory), "TMPDIR": str(self._directory)},  # Nobody's proxy or credentials.
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + START_TIMEOUT
        while not self._writable():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text(errors='replace')[-4000:]}")
            time.sleep(0.1)

    def warm_up(self) -> None:
        """For its first 15 s, it holds up every write but the very first. This waits those out."""
        if not self._writable():
            raise RuntimeError("SeaweedFS takes no writes")

    def stop(self) -> None:
        """Ends the service at once, as an outage would."""
        if self._process is None:
            return
        # No option moves these sockets into our directory.
        endings = tuple(f"-grpc-{port}.sock" for port in self._ports.values())
        with self._network():
            listing = Path("/proc/thread-self/net/unix").read_text(errors="replace").split()
        sockets = [Path(word) for word in listing if "/seaweedfs-" in word and word.endswith(endings)]
        self._process.kill()
        self._process.wait()
        self._process = None
        for path in sockets:
            path.unlink(missing_ok=True)

    def objects(self) -> dict[str, int]:
        """The name and size of everything in the bucket."""
        found: dict[str, int] = {}
        query = {"list-type": "2"}
        while True:
            status, body = self._request("GET", "", query)
            if status != 200:
                raise RuntimeError(f"listing the bucket gave {status}: {body!r}")
            page = ElementTree.fromstring(body)
            for entry in page.iterfind("{*}Contents"):
                found[entry.findtext("{*}Key", "")] = int(entry.findtext("{*}Size", ""))
            if page.findtext("{*}IsTruncated") != "true":
                return found
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")

    def environment(self) -> dict[str, str]:
        return {
            "ALCOVE_TEST_S3_ENDPOINT": self.endpoint,
            "ALCOVE_TEST_S3_BUCKET": self.bucket,
            "ALCOVE_TEST_S3_KEY_ID": self.access_key_id,
            "ALCOVE_TEST_S3_SECRET": self.secret_access_key,
        }

    def _writable(self) -> bool:
        try:
            return (
                self._request("PUT", "", {})[0] in (200, 409)
                and self._request("PUT", "/ready", {}, bytes(4096))[0] == 200
                and self._request("DELETE", "/ready", {})[0] == 204
            )
        except (OSError, http.client.HTTPException):
            return False

    def _request(self, method: str, key: str, query: dict[str, str], body: bytes = b"") -> tuple[int, bytes]:
        """Signs with AWS Signature Version 4."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        path = f"/{self.bucket}{key}"
        parameters = urlencode(sorted(query.items()), quote_via=quote)
        digest = hashlib.sha256(body).hexdigest()
        headers = {"host": self._address, "x-amz-content-sha256": digest, "x-amz-date": now}
        names = ";".join(headers)
        lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
        canonical = "\n".join([method, path, parameters, lines, names, digest])
        scope = f"{now[:8]}/us-east-1/s3/aws4_request"
        statement = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(canonical.encode()).hexdigest()])
        signature = f"AWS4{self.secret_access_key}".encode()
        for step in [*scope.split("/"), statement]:
            signature = hmac.digest(signature, step.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.access_key_id}/{scope}, "
            f"SignedHeaders={names}, Signature={signature.hex()}"
        )

        connection = http.client.HTTPConnection(self._address, timeout=30)
        try:
            with self._network():
                connection.connect()
            connection.request(method, f"{path}?{parameters}" if parameters else path, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()


def main(arguments: list[str]) -> int:
    if len(arguments) < 2 or arguments[0] != "--":
        print("usage: python -m tests.s3 -- CMD...", file=sys.stderr)
        return 2
    with S3Server() as server:
        return subprocess.run(arguments[1:], env=os.environ | server.environment(), check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
