"""The image and its Compose file under Debian's Docker, in the test VM. The tests follow one sandbox, in order."""

import json
import secrets
import sys

import pytest

from tests.packages.support import GREETING

pytestmark = pytest.mark.timeout(3600)
KEY = f"e2b_{secrets.token_hex(20)}"
COMPOSE = "COMPOSE_HTTP_TIMEOUT=1200 docker-compose --project-name test -f compose.yaml -f offline.yaml"
SERVER = "test_alcove_1"


@pytest.fixture(scope="module")
def composed(machine):
    """The VM reaches no registry. So the app's image is empty but for the VM's Python, and the cache is filled."""
    app = {
        "image": "bare",
        "volumes": [f"{path}:{path}:ro" for path in ("/usr", "/etc/ssl", sys.prefix, machine.files)],
        "working_dir": str(machine.files),
        "command": [f"{sys.prefix}/bin/python", "/example.py"],
    }
    (machine.files / "offline.yaml").write_text(json.dumps({"services": {"app": app}}))
    (machine.files / ".env").write_text(f"ALCOVE_API_KEY={KEY}\n")
    machine.run(f"""
        echo '{{"data-root": "/var/tmp/docker", "storage-driver": "overlay2"}}' >/etc/docker/daemon.json
        systemctl restart docker
        docker load --input image.tar
        tar -cC / bin lib lib64 | docker import - bare
        docker volume create test_cache
        cp -a --reflink=always /var/cache/alcove/criu /var/cache/alcove/images /var/cache/alcove/recipes \\
            /var/tmp/docker/volumes/test_cache/_data
        {COMPOSE} up --detach alcove""")
    yield machine
    machine.run(f"{COMPOSE} down --volumes")


@pytest.fixture(scope="module")
def planted(composed):
    return composed.run(f"{COMPOSE} run --rm -T app {sys.prefix}/bin/python plant.py").split()


def test_an_app_in_a_second_container_runs_the_example_of_the_readme(composed):
    assert composed.run(f"{COMPOSE} run --rm -T app") == GREETING


def test_memory_survives_a_stop_and_a_new_container(composed, planted):
    composed.run(f"{COMPOSE} stop")
    assert composed.run(f"docker inspect --format '{{{{.State.ExitCode}}}}' {SERVER}") == "0\n"
    composed.run(f"{COMPOSE} up --detach --force-recreate alcove")
    assert composed.value_in(planted[0]) == planted[1]


def test_memory_survives_a_shutdown_of_the_host(composed, planted):
    composed.shut_down()
    composed.boot()
    composed.run("systemctl start docker")
    assert composed.value_in(planted[0]) == planted[1]


def test_files_survive_a_kill(composed, planted):
    def with_sandbox(code):
        variables = f"E2B_API_KEY={KEY} E2B_API_URL=http://127.0.0.1:4780 E2B_SANDBOX_URL=http://127.0.0.1:4780"
        return composed.run(
            f"""{variables} python -c "import e2b; box = e2b.Sandbox.connect('{planted[0]}'); {code}" """
        )

    with_sandbox("box.files.write('late', 'written since the last snapshot')")
    composed.run(f"""
        docker kill {SERVER} && docker start {SERVER}
        curl -fsS --retry 100 --retry-delay 3 --retry-all-errors http://127.0.0.1:4780/ready""")
    assert with_sandbox("print(box.files.read('late'))") == "written since the last snapshot\n"
