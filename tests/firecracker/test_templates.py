"""Built templates, which run systemd on a VM."""

import os
from pathlib import Path

import pytest
from e2b import Sandbox, wait_for_url

from tests.harness import PATIENCE, Server
from tests.templates.building import build, on_base
from tests.templates.mock_registry import MockRegistry
from tests.templates.oci import tiny
from tests.templates.pulling import allowing, version_of

pytestmark = pytest.mark.firecracker_only

WEB_UNIT = """
[Service]
ExecStart=/usr/bin/python3 -m http.server 8000 --directory /srv
"""


def test_an_image_without_systemd():
    with MockRegistry() as registry, Server(allowing(registry.host)) as server:
        assert version_of(server, registry.offer(tiny("pulled"))) == "pulled"


def test_a_start_command_starts_a_unit(server, tmp_path):
    (tmp_path / "web.service").write_text(WEB_UNIT)
    template = (
        on_base(tmp_path)
        .copy("web.service", "/etc/systemd/system/", user="root")
        .run_cmd("systemctl daemon-reload; echo served >/srv/index.html", user="root")
        .set_start_cmd("sudo systemctl start web", wait_for_url("http://localhost:8000"))
    )
    with Sandbox.create(build(template, cpu_count=1).name, timeout=3600) as sandbox:
        assert server.request("GET", "/", None, {"Host": sandbox.get_host(8000)}).body == b"served\n"
        state = sandbox.commands.run("cat /proc/1/comm; sudo systemctl is-active envd web", timeout=0)
        assert state.stdout.split() == ["systemd", "active", "active"]

        sandbox.pause(mode="filesystem")
        sandbox.connect(timeout=3600, request_timeout=0)
        sandbox.commands.run("until curl -fs localhost:8000; do sleep 0.1; done", timeout=60 * PATIENCE)


@pytest.mark.timeout(3600)
@pytest.mark.skipif("ALCOVE_TEST_DOCKER" not in os.environ, reason="only 'scripts/test firecracker' fetches Docker")
def test_docker_runs_a_container(server):
    tree = Path(os.environ["ALCOVE_TEST_DOCKER"])
    template = (
        on_base(tree.parent)
        .copy(f"{tree.name}/", "/", user="root", gzip=False)
        .run_cmd("groupadd docker && ldconfig && systemctl enable docker", user="root")
    )
    with Sandbox.create(build(template, cpu_count=1).name, timeout=3600) as sandbox:
        script = """
            until docker info >/dev/null 2>&1; do sleep 1; done
            tar -c -C /bin busybox | docker import - small >/dev/null
            docker run --rm small /busybox sh -c 'echo $$; /busybox ip route'
        """
        pid, route, *_ = sandbox.commands.run(script, user="root", timeout=0).stdout.splitlines()
        assert pid == "1" and route.startswith("default via 172.17.0.1")
