"""Real Debians as images' layers, each made once and kept beside the program."""

import gzip
import re
import subprocess

from tests.harness import ALCOVE, ROOT

BOOTSTRAP = ["unshare", "--mount", "mmdebstrap", "--quiet", "--mode=root", "--variant=minbase"]
PATH = "/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def bootstrapped(name: str, *options: str) -> bytes:
    kept = ALCOVE.parent / "images" / f"{name}.tar.gz"
    if not kept.exists():
        command = [*BOOTSTRAP, *options, "trixie", "-"]
        archive = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True).stdout
        kept.parent.mkdir(exist_ok=True)
        kept.with_suffix(".new").write_bytes(gzip.compress(archive, 6))
        kept.with_suffix(".new").rename(kept)
    return kept.read_bytes()


def debian_layer() -> bytes:
    """As bare as the official slim images, but for a Python of its own that only the image's PATH leads to."""
    return bootstrapped(
        "trixie",
        "--include=python3-venv",
        '--customize-hook=chroot "$1" python3 -m venv /opt/venv',
        '--customize-hook=chroot "$1" dpkg --purge python3-venv python3.13-venv python3-pip-whl ca-certificates',
    )


def equipped_layer() -> bytes:
    """It has the packages that a build adds to an image, so a build from it needs no network."""
    table = (ROOT / "templates" / "provision.sh").read_text().split("tools='")[1].split("'")[0]
    packages = set(re.findall(r"^\S+ +(\w\S+)", table, re.MULTILINE))
    return bootstrapped("trixie-equipped", f"--include={','.join(sorted(packages))}")
