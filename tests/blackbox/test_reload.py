"""Checking a config, and reloading it. tests/network/test_operator.py has what a reload does to flows."""

import json
import os
import secrets

import pytest

from tests.blackbox.state import Keeper, need_criu
from tests.blackbox.wire import Box, alcove, refusal, settles
from tests.harness import Server

CLEAN = "# Für alle.\nlog_level: warn\nsandbox:\n  cpus: 1\nnetwork:\n  deny:\n    - example.com\n"


def check(tmp_path, text, **options):
    file = tmp_path / "alcove.yaml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    result = alcove("config", "check", "--config", file, **options)
    return result.returncode, (result.stdout + result.stderr).replace(str(file), "FILE").removeprefix("alcove: error: ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sandbox: {memory: 1}", "FILE:1: sandbox.memory: unknown key; did you mean 'memory_mib'?"),
        ("log-level: warn", "FILE:1: log-level: unknown key; did you mean 'log_level'?"),
        ("max_sandboxes: 1", "FILE:1: max_sandboxes: unknown key here; did you mean 'host.max_sandboxes'?"),
        ("sandbox: {on_stop: keep}", "FILE:1: sandbox.on_stop: unknown key here; did you mean 'host.on_stop'?"),
        ("host: {listen: x}", "FILE:1: host.listen: unknown key here; did you mean 'listen', outside any section?"),
        ("tls: {key: key.pem}", "FILE: 'tls.certificate' and 'tls.key' must be set together"),
        ("data_dir: alcove.yaml", "FILE: data_dir: FILE: Not a directory"),
        ("host: {memory_reserve_mib: 999999999}", "FILE: a memory reserve of 999999999 MiB leaves too little"),
        ("storage: {s3: {region: x}}", "FILE: object storage: S3 needs a bucket"),
        ("network: {profile: none}", "FILE: network.profile: there is no egress profile 'none'"),
        ("network: {ca_file: alcove.yaml}", "FILE: network.ca_file: FILE holds no certificate"),
        ("images: {registries: {a.test: {username: x}}}", 'FILE: images.registries."a.test": username and password'),
        ("secrets: {key_file: absent}", "FILE: secrets.key_file: "),
        ("secrets: {defined: {a: {source: 'env:A'}}}", "FILE: secrets.defined.a: needs hosts"),
    ],
    ids=lambda value: value[:24],
)
def test_check_finds_what_a_start_would_refuse(tmp_path, text, message):
    status, output = check(tmp_path, text)
    assert (status, output[: len(message)]) == (1, message)


@pytest.mark.parametrize(
    ("line", "name"), [("\tcpus: 1", "tab in its indentation"), ("  cpus:\xa01", "no-break space")]
)
def test_a_blank_that_cannot_be_seen_is_named(tmp_path, line, name):
    assert f"Line 2 has a {name}" in check(tmp_path, f"sandbox:\n{line}\n")[1]


def test_check_makes_nothing(tmp_path):
    assert check(tmp_path, "data_dir: data\nstorage: {directory: objects}") == (0, "FILE is in order\n")
    assert os.listdir(tmp_path) == ["alcove.yaml"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("warn", "WARN").encode(),
        lambda text: text.replace("\n", " \t\n").rstrip().encode(),
    ],
    ids=["CRLF and a mark", "CR", "UTF-16", "capitals", "trailing blanks"],
)
def test_how_a_file_was_saved_makes_no_difference(tmp_path, save):
    for text in (CLEAN, CLEAN + "  profile: none\n", CLEAN.replace("cpus: 1", "cpus: 0")):
        assert check(tmp_path, save(text)) == check(tmp_path, text)


def test_the_default_file_is_for_every_command_but_run(tmp_path):
    (tmp_path / "alcove").mkdir()
    (tmp_path / "alcove/config.yaml").write_text("colour: red")
    script = f'mount -t overlay overlay -o lowerdir={tmp_path}:/etc /etc && exec "$@"'
    private = ["unshare", "--mount", "--propagation=private", "sh", "-c", script, "sh"]
    for command in (["config", "check"], ["doctor"], ["status"]):
        assert "/etc/alcove/config.yaml:1: colour: unknown key" in alcove(*command, prefix=private).stderr
    assert "going on with the server of" in alcove("drain", "--data-dir", tmp_path, prefix=private).stderr
    assert alcove("config", "check", "--config", "/dev/null", prefix=private).returncode == 0
    assert alcove("run", "--", "true", prefix=private).returncode == 0


def test_a_reload_takes_all_or_nothing_and_names_what_it_cannot(tmp_path):
    def reload(config):
        server.configure(config)
        return alcove("config", "reload", "--data-dir", server.data_dir, "--json")

    def login(password):
        return server.request("POST", "/auth/v1/sessions", {"email": "a@example.com", "password": password}).status

    key = f"e2b_{secrets.token_hex(20)}"
    assert "ALCOVE_API_KEY must be e2b_ and 40" in check(tmp_path, "", env={"ALCOVE_API_KEY": "secret"})[1]
    with Server(environment={"ALCOVE_API_KEY": key}) as server:
        assert server.key == key
        need_criu(server)
        keeper = Keeper(server)
        keeper.pause()
        good = (
            "log_level: debug\nsandbox: {memory_mib: 300}\nsnapshots: {suspend_after_seconds: 0}\n"
            "host: {max_sandboxes: 1, queue_seconds: 0, memory_reserve_mib: 300}\nimages: {max_mib: 5}\n"
            "templates: {aliases: {base: [other]}}\nnative: {login_email: a@example.com, login_password: first}\n"
        )
        report = json.loads(reload(good).stdout)
        assert report["needs_restart"] == ["host.memory_reserve_mib", "images.max_mib"]
        assert {"log_level", "sandbox.memory_mib", "templates.aliases.base"} < set(report["changed"])
        settles(keeper.stored, "suspended")

        for fault, words in [("colour: red", "colour: unknown key"), ("network: {profile: none}", "no egress profile")]:
            result = reload(f"native: {{login_password: second}}\n{fault}")
            assert result.returncode == 1 and "keeping the old settings" in result.stderr and words in result.stderr
        server.config.unlink()
        server.config.symlink_to("/dev/null")  # It reads as a pipe would, the second time.
        assert "is no regular file" in alcove("config", "reload", "--data-dir", server.data_dir).stderr
        server.config.unlink()
        assert (login("first"), login("second")) == (200, 401)
        with Box(server, templateID="other") as box:
            assert box.info()["memoryMB"] == 300
            assert key not in box.run("env; cat /proc/[0-9]*/environ").stdout
            assert f"sandbox {box.id}: Sandbox created" in server.log.read_text()
            assert refusal(keeper.post("connect", timeout=60))[0] == 429

        assert json.loads(reload(good).stdout) == report | {"changed": []}
        assert json.loads(reload("").stdout) == report | {"needs_restart": []}
        assert server.api("POST", "/v2/sandboxes", {"templateID": "other"}).status == 404
        keeper.assert_wakes()
