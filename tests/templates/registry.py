"""Debian's docker-registry on the loopback."""

import json
import re
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, Request, build_opener

from tests.harness import wait_for
from tests.templates.oci import Image

USERNAME, PASSWORD = "reader", "secret"
HTPASSWD = "reader:$2b$04$sobSStm.nAYmbaY3gq1oE.NwpqeAvQtMDgYwKHT8qla0IaIUHysJK\n"


@dataclass
class Registry:
    host: str
    log: Path

    def push(self, image: Image, repository: str | None = None, tag: str = "latest") -> str:
        """Returns its reference, without the tag."""
        repository = repository or f"team/{uuid.uuid4().hex[:12]}"
        send = build_opener(ProxyHandler({})).open
        for path, data in image.pages(repository, tag).items():
            url, _, name = f"http://{self.host}{path}".rpartition("/")
            if url.endswith("/blobs"):
                with send(Request(f"{url}/uploads/", method="POST")) as reply:
                    url, kind = f"{reply.headers['Location']}&digest={name}", "application/octet-stream"
            else:
                url, kind = f"{url}/{name}", json.loads(data)["mediaType"]
            send(Request(url, data, {"Content-Type": kind}, method="PUT")).close()
        return f"{self.host}/{repository}"


@contextmanager
def run_registry(storage: Path, http: Mapping[str, object] | None = None, locked: bool = False) -> Iterator[Registry]:
    """Several can share their storage. `http` adds to that section of its settings."""
    with TemporaryDirectory() as scratch:
        config, log, passwords = (Path(scratch, name) for name in ("config.yml", "log", "htpasswd"))
        passwords.write_text(HTPASSWD)
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(storage)}},
            "http": {"addr": "127.0.0.1:0", **(http or {})},
            **({"auth": {"htpasswd": {"realm": "tests", "path": str(passwords)}}} if locked else {}),
        }
        config.write_text(json.dumps(settings))
        with log.open("w") as file:
            process = subprocess.Popen(["docker-registry", "serve", config], stdout=file, stderr=file)
        try:
            found = wait_for(lambda: re.findall(r"listening on ([\d.:]+)", log.read_text()), "the registry to listen")
            yield Registry(found[0], log)
        finally:
            process.kill()
            process.wait()
