"""The archive, and a clone, on a fresh Debian 13 in mount and pid namespaces of its own. Its cache starts filled."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness import ROOT
from tests.packages.support import GREETING, output_of, package, readme_example

pytestmark = pytest.mark.timeout(3600)
CACHE = Path("/var/cache/alcove")
# Not a chroot, in which no user namespace can be made.
ENTER = """
    mount --bind "$0" "$0" && cd "$0"
    mount -t proc proc proc && mount --rbind /sys sys && mount --rbind /dev dev
    pivot_root . mnt && umount --lazy mnt
    exec env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root sh -ec "$1"
"""


def inside(root, script):
    return ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", ENTER, root, script]


@pytest.fixture(scope="module")
def root():
    with tempfile.TemporaryDirectory(prefix="alcove-debian-13-", dir="/var/tmp") as name:
        root = Path(name)
        root.chmod(0o755)
        sources = output_of("bash", "-c", ". scripts/lib.sh && debian_sources trixie", cwd=ROOT).splitlines()
        options = ["--mode=root", "--variant=minbase", "--dpkgopt=force-unsafe-io"]
        output_of("unshare", "--mount", "mmdebstrap", *options, "trixie", root, *sources)
        (root / "etc/apt/apt.conf.d/host").write_text(output_of("apt-config", "dump", "--no-empty", "Acquire"))
        shutil.copy("/etc/hosts", root / "etc")
        cache = root / CACHE.relative_to("/")
        cache.mkdir()
        output_of("cp", "-a", CACHE / "criu", CACHE / "recipes", cache)
        for registries in CACHE.glob("images/*.registries"):
            (cache / "images").mkdir(exist_ok=True)
            output_of("cp", "-a", "--reflink=auto", registries, registries.with_suffix(".ext4"), cache / "images")
        yield root


@contextlib.contextmanager
def serving(root, start, program):
    """Yields the variables that it prints. It serves until its input ends, and is then reset."""
    script = f"{start} --listen 127.0.0.1:0 & exec >&2; cat; kill $!; wait $!; {program} reset --yes"
    with subprocess.Popen(inside(root, script), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as system:
        variables = {}
        while "SPACE_API_TOKEN" not in variables and (line := system.stdout.readline()):
            variables.update([shlex.split(line)[1].split("=", 1)])
        assert "SPACE_API_TOKEN" in variables, "the server did not start"
        yield variables
        system.communicate()
    assert system.returncode == 0


def run_example(variables):
    return output_of(sys.executable, "-c", readme_example(), env=os.environ | variables, cwd="/")


def test_the_archive_runs_the_example_of_the_readme_from_any_directory(root):
    shutil.copy(package("alcove-*-linux-*.tar.gz"), root / "tmp/alcove.tar.gz")
    install = """
        apt-get -q update && apt-get -qy install --no-install-recommends btrfs-progs ca-certificates e2fsprogs
        mkdir '/opt/any where' && tar -xf /tmp/alcove.tar.gz -C '/opt/any where' --strip-components=1
        ln -s '/opt/any where/bin/alcove' /usr/local/bin"""
    output_of(*inside(root, install))
    with serving(root, "alcove serve --print-env", "alcove") as variables:
        assert run_example(variables) == GREETING

    licences = root / "opt/any where/share/doc/alcove/licences"
    assert "h2o (= " in (licences / "debian-12-sources").read_text()
    assert (licences / "libh2o0.13").stat().st_size > 0


def test_a_clone_runs_the_example_of_the_readme(root):
    """Of the last commit, not of the working tree."""
    output_of("git", "-c", "safe.directory=*", "clone", "--bare", "--no-local", ROOT, root / "srv/alcove.git")
    install = "apt-get -q update && apt-get -qy install --no-install-recommends git"
    output_of(*inside(root, f"{install} && git clone file:///srv/alcove.git /root/alcove"))
    with serving(root, "/root/alcove/scripts/serve", "/root/alcove/build/alcove") as variables:
        assert run_example(variables) == GREETING
