"""Makes images: entries, layers, manifests and indexes."""

import gzip
import hashlib
import json
import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

HERE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
OCI = {
    "index": "application/vnd.oci.image.index.v1+json",
    "manifest": "application/vnd.oci.image.manifest.v1+json",
    "config": "application/vnd.oci.image.config.v1+json",
    "layer": "application/vnd.oci.image.layer.v1.tar+gzip",
}
DOCKER = {
    "index": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "layer": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def entry(name: str, data: bytes = b"", **fields: Any) -> bytes:
    """A part of a tar archive. The fields are those of a TarInfo, and a name that ends in "/" is a directory's."""
    info = tarfile.TarInfo(name)
    defaults = {"type": tarfile.DIRTYPE, "mode": 0o755} if name.endswith("/") else {"size": len(data)}
    for field, value in (defaults | fields).items():
        setattr(info, field, value)
    return info.tobuf(tarfile.PAX_FORMAT) + data + bytes(-len(data) % tarfile.BLOCKSIZE)


def symlink(name: str, target: object) -> bytes:
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name: str, target: object) -> bytes:
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def tar(*entries: bytes) -> bytes:
    return b"".join(entries) + bytes(2 * tarfile.BLOCKSIZE)


def layer(*entries: bytes) -> bytes:
    return gzip.compress(tar(*entries), 1, mtime=0)


def zstd(data: bytes) -> bytes:
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@cache
def tiny_root() -> bytes:
    """A layer with BusyBox, the host's sh, bash and tar, and no package manager."""
    programs = {f"/bin/{name}": shutil.which(name) or name for name in ("busybox", "sh", "bash", "tar")}
    libraries = re.findall(r"(/\S+) \(0x", output_of("ldd", *list(programs.values())[1:]))
    files = programs | {path: path for path in libraries}
    return layer(
        *(entry(name, Path(source).read_bytes(), mode=0o755) for name, source in files.items()),
        *(symlink(f"bin/{n}", "busybox") for n in output_of("busybox", "--list").split() if f"/bin/{n}" not in files),
        entry("etc/passwd", b"root:x:0:0:root:/root:/bin/sh\nuser:x:1000:1000::/srv:/bin/sh\n"),
        entry("etc/group", b"root:x:0:\nuser:x:1000:\n"),
    )


@dataclass
class Image:
    """A manifest with its blobs, or an index with its images."""

    document: dict[str, Any]
    blobs: Sequence[bytes] = ()
    images: Sequence["Image"] = ()

    @property
    def manifest(self) -> bytes:
        return json.dumps(self.document).encode()

    @property
    def digest(self) -> str:
        return digest(self.manifest)

    def pages(self, repository: str, tag: str = "latest") -> dict[str, bytes]:
        """What a registry serves for it, by path, each after all that it refers to."""
        pages = {path: page for part in self.images for path, page in part.pages(repository, part.digest).items()}
        pages |= {f"/v2/{repository}/blobs/{digest(blob)}": blob for blob in self.blobs}
        return pages | {f"/v2/{repository}/manifests/{name}": self.manifest for name in (self.digest, tag)}


def describe(data: bytes, kind: str) -> dict[str, Any]:
    return {"mediaType": kind, "digest": digest(data), "size": len(data)}


def diff_id(blob: bytes) -> str:
    try:
        return digest(gzip.decompress(blob))
    except (OSError, EOFError):
        return digest(blob)


def image(*layers: bytes, env: Sequence[str] = (), architecture: str = HERE, kinds: Mapping[str, str] = OCI) -> Image:
    root = {"type": "layers", "diff_ids": [diff_id(blob) for blob in layers]}
    config = json.dumps({"os": "linux", "architecture": architecture, "config": {"Env": env}, "rootfs": root}).encode()
    parts = {"config": describe(config, kinds["config"]), "layers": [describe(blob, kinds["layer"]) for blob in layers]}
    return Image({"schemaVersion": 2, "mediaType": kinds["manifest"], **parts}, [config, *layers])


def tiny(version: str = "1", kinds: Mapping[str, str] = OCI) -> Image:
    """It can run a sandbox, and has the file /version."""
    return image(tiny_root(), layer(entry("version", version.encode())), kinds=kinds)


def index(images: Mapping[str, Image], kinds: Mapping[str, str] = OCI) -> Image:
    """The keys are platforms, such as linux/arm/v7."""
    fields = ("os", "architecture", "variant")
    manifests = [
        describe(part.manifest, kinds["manifest"]) | {"platform": dict(zip(fields, platform.split("/"), strict=False))}
        for platform, part in images.items()
    ]
    return Image({"schemaVersion": 2, "mediaType": kinds["index"], "manifests": manifests}, images=[*images.values()])
