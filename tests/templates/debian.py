"""A real Debian as an image's layer, made once and kept beside the program."""

import gzip
import subprocess

from tests.harness import ALCOVE

# As bare as the official slim images, but for a Python of its own that only the image's PATH leads to.
RECIPE = [
    *("unshare", "--mount", "mmdebstrap", "--quiet", "--mode=root", "--variant=minbase", "--include=python3-venv"),
    '--customize-hook=chroot "$1" python3 -m venv /opt/venv',
    '--customize-hook=chroot "$1" dpkg --purge python3-venv python3.13-venv python3-pip-whl ca-certificates',
    *("trixie", "-"),
]
PATH = "/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def debian_layer() -> bytes:
    kept = ALCOVE.parent / "images" / "trixie.tar.gz"
    if not kept.exists():
        archive = subprocess.run(RECIPE, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True).stdout
        kept.parent.mkdir(exist_ok=True)
        kept.with_suffix(".new").write_bytes(gzip.compress(archive, 6))
        kept.with_suffix(".new").rename(kept)
    return kept.read_bytes()
