"""A server whose cache has only base. The tests play another server, which is making the image."""

import fcntl
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from e2b import Sandbox, SandboxException

from tests.builtin.support import PATIENT, create
from tests.harness import ALCOVE, Server, wait_for

pytestmark = PATIENT

HOST_CACHE = Path("/var/cache/alcove")


def link_recipes(cache, wanted):
    for recipe in (HOST_CACHE / "recipes").iterdir():
        files = list(HOST_CACHE.glob(f"images/{recipe.read_text()}.*"))
        for file in [*files, recipe] if wanted(files) else ():
            if not (link := cache / file.relative_to(HOST_CACHE)).exists():
                os.link(file, link)


@pytest.fixture
def cache(server):
    with tempfile.TemporaryDirectory(prefix="alcove-test-", dir=HOST_CACHE.parent) as name:
        directory = Path(name)
        for part in "images", "recipes":
            (directory / part).mkdir()
        for other in HOST_CACHE.glob("[ck]*"):  # CRIU, and the kernels.
            (directory / other.name).symlink_to(other)
        link_recipes(directory, lambda files: any(file.suffix == ".registries" for file in files))
        yield directory


def command(server, *words):
    return [ALCOVE, "template", *words, "--data-dir", server.data_dir]


def status_of(server, name):
    rows = subprocess.check_output(command(server, "list"), text=True).splitlines()
    return next(row for row in rows if row.startswith(f"{name} "))[33:43].strip()


def test_a_long_first_use_says_so_and_the_build_goes_on(cache):
    create(Sandbox, "codex").kill()
    with Server(f"cache_dir: {cache}") as server:
        assert status_of(server, "codex") == "not built"
        with (cache / "alcove-build-codex.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with pytest.raises(SandboxException, match=r"'codex' is still building.*Waiting for another server"):
                Sandbox.create("codex", **server.sdk_options)
            assert status_of(server, "codex") == "building"
            link_recipes(cache, bool)

        wait_for(lambda: status_of(server, "codex") == "ready", "the build to end unasked")
        with Sandbox.create("codex", allow_internet_access=False, **server.sdk_options) as sandbox:
            assert sandbox.files.exists("/usr/local/bin/codex")


def test_making_an_image_counts_against_the_builds_time(cache):
    config = f"cache_dir: {cache}\ntemplates: {{build_timeout_seconds: 1}}"
    with Server(config) as server, (cache / "alcove-build-codex.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = subprocess.run(command(server, "build", "codex"), capture_output=True, text=True, timeout=60)
        assert done.returncode != 0 and "build_timeout_seconds" in done.stderr
        assert server.stop() == 0


def test_progress_is_shown_and_a_server_that_stops_leaves_nothing_half_made(cache):
    images = set(cache.glob("images/*"))
    with (
        Server(f"cache_dir: {cache}") as server,
        subprocess.Popen(command(server, "build", "claude"), stderr=subprocess.PIPE, text=True) as follower,
    ):
        assert any("copying the template 'base'" in line for line in follower.stderr)
        assert server.stop() == 0
        assert follower.wait() != 0
    assert not (cache / "alcove-build-claude").exists()
    assert set(cache.glob("images/*")) == images


def test_a_removed_template_comes_back_with_its_next_use(server):
    create(Sandbox, "codex").kill()
    subprocess.run(command(server, "remove", "codex"), check=True)
    with create(Sandbox, "codex") as sandbox:
        assert sandbox.files.exists("/usr/local/bin/codex")


def test_another_of_the_public_names_says_how_to_build_it(server):
    reply = server.api("POST", "/sandboxes", {"templateID": "mcp-gateway"})
    assert reply.status == 404 and "Template.build" in reply.json["message"]
