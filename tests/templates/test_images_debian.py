"""The whole way, with a real Debian. Its build reaches the package registries, for apt and for pip."""

import pytest
from e2b import Sandbox, Template, wait_for_port

from tests.templates.building import build
from tests.templates.debian import PATH, debian_layer
from tests.templates.oci import image

APP = """
import bottle, os
bottle.route("/")(lambda: f"{os.environ['GREETING']} from {os.environ['USER']}")
bottle.run(port=8000)
"""
TOOLS = "sshd chronyd socat curl fusermount3 iptables nft git mount.nfs less ping jq ss pgrep systemctl"


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_a_web_server_is_built_from_an_image_and_serves_at_once(puller, registry, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(APP)
    reference = registry.push(image(debian_layer(), env=[f"PATH={PATH}", "GREETING=hello"]))
    template = Template(file_context_path=tmp_path).from_image(reference).copy("app", "/app").pip_install("bottle")
    built = build(template.set_start_cmd("python /app/main.py", wait_for_port(8000)), **puller.sdk_options)
    assert not [line for line in built.log if "Going on without" in line]

    with Sandbox.create(built.name, allow_internet_access=False, **puller.sdk_options) as sandbox:
        reply = puller.request("GET", "/", headers={"Host": sandbox.get_host(8000)})
        assert (reply.status, reply.body) == (200, b"hello from user")

        def run(script, **options):
            return sandbox.commands.run(script, **options).stdout.split()

        assert run("echo $PATH") == run("echo $PATH", user="root") == [PATH]
        assert run("whoami; pwd; sudo whoami") == ["user", "/home/user", "root"]
        assert len(run(f"for tool in {TOOLS}; do command -v $tool; done")) == len(TOOLS.split())
        assert run("cat /etc/machine-id; find /etc/ssh /usr/sbin -name 'ssh_host_*' -o -name 'policy-rc.d*'") == []
        assert run("openssl verify /etc/alcove/authorities.crt")[-1] == "OK"
