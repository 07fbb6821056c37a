"""The config file: what it refuses, and that each key has its effect. test_limits.py has the sandbox's size, and
test_pool.py the pool's."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.blackbox.wire import MIB, Box, alcove, listed, refusal, seconds
from tests.harness import ALCOVE, Server

BASE = {"templateID": "base"}
HOST_MIB = int(re.search(r"MemTotal: +(\d+)", Path("/proc/meminfo").read_text())[1]) // 1024


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "\n\ncolour: red",
            "3: colour: unknown key; expected one of: listen, public_url, behind_proxy, data_dir,",
        ),
        ("sandbox:\n  cpus: 1\n  gpus: 1", "3: sandbox.gpus: unknown key; did you mean 'cpus'?"),
        ("sandbox:\n  cpus: many", "2: sandbox.cpus: must be a whole number from 1 to 1024, not 'many'"),
        ("sandbox: {cpus: 0}", "1: sandbox.cpus: must be a whole number from 1 to 1024, not '0'"),
        ("sandbox: {cpus: [1]}", "1: sandbox.cpus: must be a single value"),
        ("sandbox: 2", "1: sandbox: must be a section of keys"),
        ("runtime: docker", "1: runtime: must be one of auto, container, firecracker, not 'docker'"),
        ("log_level:", "1: log_level: has no value"),
        ("log_level: info\nlog_level: warn", "2: log_level: is set twice"),
        ("listen: 4780", "1: listen: '4780' is not an IP address and a port"),
        ("data_dir: ~/alcove", "1: data_dir: '~' is not expanded"),
        ("- listen", "1: expected lines of 'key: value'"),
        ("runtime: auto\n\tlisten: x", "2: not valid YAML"),
    ],
    ids=lambda value: value[:30],
)
def test_error_names_file_line_and_key(tmp_path, text, message):
    file = tmp_path / "alcove.yaml"
    file.write_text(text)
    result = alcove("doctor", "--config", file)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"alcove: error: {file}:{message}")


@pytest.mark.parametrize("setting", ["name: a", "advertise: 10.0.0.1", "lease_seconds: 9", "connections: 3"])
def test_a_clusters_key_is_refused_on_one_host(tmp_path, setting):
    file = tmp_path / "alcove.yaml"
    file.write_text(f"cluster: {{{setting}}}")
    result = alcove("config", "check", "--config", file)
    assert result.returncode == 1 and "a cluster needs 'cluster.database'" in result.stderr


@pytest.mark.parametrize(("name", "reason"), [("absent", "No such file or directory"), ("", "Is a directory")])
def test_unreadable_file(tmp_path, name, reason):
    result = alcove("doctor", "--config", tmp_path / name)
    assert (result.returncode, result.stderr) == (1, f"alcove: error: cannot read {tmp_path / name}: {reason}\n")


def test_listen_and_a_data_dir_beside_the_file(own_server):
    own_server.stop()
    own_server.config.write_text(f"listen: localhost:{own_server.port}\ndata_dir: data")
    assert own_server.key in alcove("env", "--config", own_server.config).stdout
    command = [ALCOVE, "serve", "--print-env", "--config", own_server.config]
    own_server.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with own_server.process.stdout as lines:
        assert lines.readline() == f"export E2B_API_URL={own_server.url}\n"
    assert listed(own_server) == []


def test_options_win_over_the_file():
    with Server("listen: 127.0.0.2:0\ndata_dir: unused") as server:
        assert server.url == f"http://127.0.0.1:{server.port}"
        assert not (server.directory / "unused").exists()


def test_cache_dir(server, tmp_path):
    notice = "The first start builds the template 'base'"
    (tmp_path / "alcove.yaml").write_text("cache_dir: empty")
    assert notice in alcove("doctor", "--config", tmp_path / "alcove.yaml").stdout
    assert notice not in alcove("doctor").stdout


@pytest.mark.parametrize(
    ("level", "shown"), [("debug", [True, True]), ("info", [False, True]), ("warn", [False, False])]
)
def test_log_level(level, shown):
    with Server(f"log_level: {level}") as server, Box(server) as box:
        log = server.log.read_text()
        assert [f"debug: sandbox {box.id}: Sandbox created" in log, "ready at" in log] == shown


def test_max_lifetime():
    with Server("sandbox: {max_lifetime_seconds: 100}") as server, Box(server) as box:
        reply = server.api("POST", "/v2/sandboxes", {**BASE, "timeout": 101})
        assert refusal(reply) == (400, "'timeout' must be a whole number from 1 to 100")
        assert server.api("POST", f"{box.path}/timeout", {"timeout": 5000}).status == 204
        info = box.info()
        assert round(seconds(info["endAt"]) - seconds(info["startedAt"]), 3) == 100


def test_max_sandboxes():
    key = {"Idempotency-Key": "second"}
    with Server("host: {max_sandboxes: 2, queue_seconds: 0}") as server:
        first = Box(server)
        second = server.api("POST", "/v2/sandboxes", BASE, key)
        assert refusal(server.api("POST", "/v2/sandboxes", BASE)) == (429, "the limit of 2 sandboxes is reached")
        assert server.api("POST", "/v2/sandboxes", BASE, key).json == second.json
        first.kill()
        third = Box(server)
        assert listed(server) == [third.id, second.json["sandboxID"]]


def test_memory_reserve_bounds_all_sandboxes_together():
    with Server(f"host: {{memory_reserve_mib: {HOST_MIB - 200}}}") as server:
        files = [group / name for group in server.cgroups() for name in ("memory.max", "memory.limit_in_bytes")]
        assert [int(file.read_text()) // MIB for file in files if file.exists()] == [200]
        reply = server.api("POST", "/v2/sandboxes", {**BASE, "memoryMB": 256})
        assert refusal(reply) == (400, "cannot give 256 MiB of memory: this host gives 64 to 200")


def test_memory_overcommit():
    """No host has all of its memory free, so only overcommit admits a sandbox of that size."""
    everything = {**BASE, "memoryMB": HOST_MIB}
    with Server("host: {memory_reserve_mib: 0, memory_overcommit: 1, queue_seconds: 1}") as server:
        status, message = refusal(server.api("POST", "/v2/sandboxes", everything))
        assert status == 503
        assert message.endswith(f"of memory to spare, and this needs {HOST_MIB}")
    with Server("host: {memory_reserve_mib: 0, memory_overcommit: 1024}") as server:
        assert server.api("POST", "/v2/sandboxes", everything).status == 201
