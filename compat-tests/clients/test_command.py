"""compat-tests/lab itself. Both Ubuntus are replaced by a tiny root, so that no Debian has to be made."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import ALCOVE, ROOT
from tests.templates.oci import tiny_root

pytestmark = pytest.mark.one_host("the command starts a server of its own")

APP = """
import json, os, socket, subprocess
from e2b import Sandbox, Template

assert [name for _, name in socket.if_nameindex()] == ["lo", "eth0"]
assert sorted(name for name in os.environ if name.startswith("E2B_")) == ["E2B_API_KEY", "E2B_DOMAIN"]
subprocess.run(["node", "-e", "fetch('https://api.alcove.test/health')"], env={"PATH": os.environ["PATH"]}, check=True)

host = Sandbox.create("httpbin").get_host(8080)
sandbox = Sandbox.create(network={"rules": {host: [{"transform": {"headers": {"X-Added": "yes"}}}]}})
run = lambda script: sandbox.commands.run(script).stdout
assert json.loads(run(f"curl -sS https://{host}/headers"))["headers"]["X-Added"] == ["yes"]
sites = ["1.1.1.1", "8.8.8.8", "connectivitycheck.gstatic.com/generate_204", f"{host}/status/418"]
assert [run(f"curl -sSo /dev/null -w %{{http_code}} https://{site}") for site in sites] == ["301", "302", "204", "418"]
assert run("getent hosts unknown.test || echo none; nproc") == "none\\n1\\n"

Template.build(Template().from_image("ubuntu:22.04").run_cmd("test -x /bin/busybox"), "mine")
print(os.getcwd())
exit(7)
"""


def lab(*arguments, **options):
    variables = os.environ | {"ALCOVE": str(ALCOVE), "ALCOVE_PYTHON": sys.executable, "E2B_DEBUG": "true"}
    command = [ROOT / "compat-tests" / "lab", *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True, **options)


def test_a_command_finds_the_server_and_the_stand_ins(tmp_path):
    (tmp_path / "root.tar.gz").write_bytes(tiny_root())
    (tmp_path / "more.yaml").write_text("sandbox: {cpus: 1}")
    images = ["--image", "ubuntu:22.04=root.tar.gz", "--image", "ubuntu=root.tar.gz"]
    done = lab(*images, "--config", "more.yaml", "--", sys.executable, "-c", APP, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (7, f"{tmp_path}\n"), done.stderr
    assert not Path(re.search(r"/var/tmp/alcove-lab-\w+", done.stderr)[0]).exists()


def test_a_failure_of_the_lab_has_a_status_of_its_own():
    done = lab("--template", "no-such", "--", "true")
    assert done.returncode == 125
    assert "cannot build the template 'no-such'" in done.stderr
