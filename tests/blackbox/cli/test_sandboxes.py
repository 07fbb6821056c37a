"""`alcove sandbox` and `alcove snapshot`, and how every client finds its server."""

import json
import os
import re
import signal
import socket
import uuid

import pytest

from tests.blackbox.cli.support import Cli, Terminal
from tests.blackbox.wire import Box, alcove
from tests.harness import ALCOVE, Server, wait_for


@pytest.fixture
def made(cli):
    created = cli("sandbox", "create")
    yield created
    cli.run("sandbox", "kill", created)


def state(cli, sandbox):
    return cli.json("sandbox", "show", sandbox)["state"]


def test_create_with_every_setting(cli):
    sizes = ["--cpus", "1", "--memory-mib", "768", "--disk-mib", "4096"]
    others = ["--name", "small", "--env", "A=b=c", "--metadata", "team a=x&y", "--idle-timeout", "10m"]
    created = cli("sandbox", "create", "base", *sizes, *others)
    assert re.fullmatch("[0-9a-f]{32}", created)
    (listed,) = cli.json("sandbox", "list", "--metadata", "team a=x&y")
    assert listed["effective_resources"] == {"vcpu": 1, "memory_mib": 768, "disk_mib": 4096}
    assert listed["idle_timeout"] == "600s"
    assert cli.sh("small", "echo $A") == "b=c"
    assert re.search(rf"^{created}  small +running +base +1 +768 MiB  20", cli("sandbox", "list"), re.M)
    assert re.search("^Metadata: +team a=x&y$", cli("sandbox", "show", created), re.M)
    cli("sandbox", "kill", "small")


def test_every_way_to_name_a_sandbox(cli, server):
    with Box(server) as box, Box(server) as neighbour:
        native = f"sbx_{uuid.UUID(box.id)}"
        for word in (box.id, box.id.upper(), native, native[4:], native[:28], box.id[:22], box.id[-10:]):
            assert cli.json("sandbox", "show", word)["id"] == native
        assert "there is no sandbox" in cli.refusal("sandbox", "kill", box.id[-3:])
        if box.id[:4] == neighbour.id[:4]:
            assert "more than one sandbox" in cli.refusal("sandbox", "kill", box.id[:4])
        assert "there is no sandbox 'absent'" in cli.refusal("sandbox", "kill", box.id, "absent")
        assert state(cli, box.id) == "running"


def test_pause_suspend_and_resume(cli, server, made):
    cli("sandbox", "pause", made)
    assert [each["state"] for each in cli.json("sandbox", "list", "--state", "paused")] == ["paused"]
    assert "alcove sandbox resume" in cli.refusal("shell", made, "--", "true", status=125)
    assert [each["state"] for each in cli.json("sandbox", "suspend", made)] == ["suspended"]
    assert re.match(f"alcove: error: {made}: .*suspended", cli.refusal("sandbox", "pause", made))
    cli("sandbox", "resume", made)
    assert state(cli, made) == "running"

    headers = {"Authorization": f"Bearer {server.key}", "Idempotency-Key": made}
    assert server.request("POST", f"/v1/sandboxes/sbx_{uuid.UUID(made)}:stop", None, headers).status == 202
    wait_for(lambda: state(cli, made) == "stopped", "the stop")
    cli("sandbox", "resume", made)
    assert state(cli, made) == "running"


def test_fork(cli, made):
    cli.sh(made, "echo inherited >note")
    children = cli("sandbox", "fork", made, "--count", "2").split()
    assert [cli.sh(child, "cat note") for child in children] == ["inherited"] * 2
    cli("sandbox", "kill", *children)
    assert "--tenant" in cli.refusal("sandbox", "show", children[0])


def test_snapshots(cli, made):
    cli.sh(made, "echo one >note")
    first = cli("snapshot", "create", made, "first")
    cli.sh(made, "echo two >note")
    second = cli.json("snapshot", "create", made, "--disk-only")["snapshot_id"]
    listed = {each["id"]: each["snapshot_type"] for each in cli.json("snapshot", "list", made)}
    assert listed == {first: "full", second: "disk"}
    assert "(did you mean 'first'?)" in cli.refusal("snapshot", "rollback", made, "frist")
    cli("snapshot", "rollback", made, "first")
    assert cli.sh(made, "cat note") == "one"

    other = cli("sandbox", "create", "--snapshot", second)
    assert cli.sh(other, "cat note") == "two"
    cli("sandbox", "kill", other)
    cli("snapshot", "delete", made, second[-8:])
    assert [line.split()[:2] for line in cli("snapshot", "list", made).splitlines()[1:]] == [[first, "first"]]


def test_logs_are_followed_to_the_end_and_none_is_repeated(cli, made):
    with cli.start("sandbox", "logs", made, "--follow", "--json") as follower:
        first = follower.stdout.readline()
        cli("sandbox", "pause", made)
        cli("sandbox", "kill", made)
        followed = [json.loads(line) for line in [first, *follower.stdout]]
        assert follower.wait() == 0
    assert followed == cli.server.api("GET", f"/v2/sandboxes/{made}/logs").json["logs"]
    assert len(cli("sandbox", "logs", made).splitlines()) == len(followed) >= 3
    assert cli("sandbox", "logs", made, "--level", "error") == ""


def test_a_users_text_does_not_reach_the_terminal(cli):
    hostile = "日本\x1b[2J\x9b1m\u202e\n"
    created = cli("sandbox", "create", "--metadata", f"note={hostile}", "--name", hostile)
    heading, row = cli("sandbox", "list", "--metadata", f"note={hostile}").splitlines()
    assert "日本?[2J?1m??  running" in row
    assert row.index("running") + len("日本") == heading.index("STATE")
    assert "note=日本?[2J?1m??" in cli("sandbox", "show", created)
    assert "(did you mean '日本?[2J?1m??'?)" in cli.refusal("sandbox", "show", hostile[:-1])
    with Terminal([ALCOVE, "sandbox", "show", created, "--json"], cli.env) as terminal:
        assert terminal.status() == 0
        assert json.loads(terminal.look().decode("ascii"))["name"] == hostile
    cli("sandbox", "kill", created)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["sandbox", "show"], 2, "'sandbox show' needs a sandbox; see 'alcove sandbox show --help'"),
        (["sandbox", "create", "--cpus", "0"], 2, "--cpus must be a number from 1"),
        (["sandbox", "create", "--env", "A"], 2, "--env takes NAME=VALUE"),
        (["sandbox", "create", "--name", b"\xff"], 2, "--name must be UTF-8"),
        (["sandbox", "create", "absent"], 1, "absent"),
        (["sandbox", "list", "--state", "asleep"], 1, "'asleep' is not a state"),
        (["sandbox", "list", "--tenant", "a\r\nb"], 2, "cannot be a tenant's name"),
        (["sandbox", "list", "--url", "localhost"], 2, "must begin with http://"),
        (["sandbox", "list", "--url", "http://localhost", "--data-dir", "d"], 2, "--url names one server"),
    ],
    ids=str,
)
def test_bad_input(cli, words, status, message):
    assert message in cli.refusal(*words, status=status)


def test_the_key_of_a_data_directory_goes_only_to_its_own_server(cli, server):
    elsewhere = {"E2B_API_URL": f"{server.url}/elsewhere", "E2B_API_KEY": "e2b_wrong"}
    assert cli("--data-dir", server.data_dir, "tenant", "list", env=elsewhere).startswith("NAME")
    assert "set E2B_API_KEY" in cli.refusal("tenant", "list", "--url", server.url, env={}, status=2)
    assert "set E2B_API_KEY" in cli.refusal("tenant", "list", env={"E2B_API_URL": server.url}, status=2)
    assert "key" in cli.refusal("tenant", "list", "--url", server.url, env=elsewhere)
    assert cli("tenant", "list", "--url", server.url, env=elsewhere | {"E2B_API_KEY": server.key}).startswith("NAME")


def test_the_hosts_settings_concern_only_its_own_server(cli, tmp_path):
    """They are there only in a mount namespace that lasts for one command."""
    (tmp_path / "alcove").mkdir()
    (tmp_path / "alcove/config.yaml").write_text("broken: [")
    prefix = [
        "unshare",
        "--mount",
        "--propagation=private",
        "sh",
        "-c",
        'mount --bind "$0" /etc && exec "$@"',
        tmp_path,
    ]
    for words in (["tenant", "list"], ["manual"], ["completion", "bash"]):
        assert alcove(*words, prefix=prefix, env=cli.env).returncode == 0
    assert "config.yaml" in alcove("tenant", "list", prefix=prefix, env=cli.env | {"E2B_API_URL": ""}).stderr


def test_over_tls_and_when_the_server_is_gone():
    with Server(arguments=["--public-url", "https://localhost:0"], listen=False) as server:
        cli = Cli(server)
        created = cli("sandbox", "create")
        data = os.urandom(3 << 20)
        assert cli.run("shell", created, "--", "cat", input=data).stdout == data
        assert "is not trusted" in cli.refusal("sandbox", "list", env=cli.env | {"SSL_CERT_FILE": ""})
        with cli.start("shell", created, "--", "sh", "-c", "echo begun; sleep 300") as shell:
            assert shell.stdout.readline() == b"begun\n"
            server.stop()
            assert shell.wait() == 125
        assert "Is 'alcove serve' running?" in cli.refusal("sandbox", "list")


@pytest.mark.parametrize(("scheme", "more"), [("http", ["--behind-proxy"]), ("https", [])])
def test_a_data_directory_is_reached_at_its_listener_and_only_while_it_is_served(scheme, more):
    """Both the public URL and, once the server is dead, its port are somebody else's."""
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        stranger.setblocking(False)
        public = ["--public-url", f"{scheme}://localhost:{stranger.getsockname()[1]}", "--listen", "127.0.0.1:0"]
        with Server(arguments=public + more, listen=False) as server:
            cli, place = Cli(server), ["--data-dir", server.data_dir]
            created = cli("sandbox", "create", *place)
            assert cli.sh(created, "echo in", *place) == "in"
            server.stop(signal.SIGKILL)
            assert "cannot reach the server of" in cli.refusal("drain", *place)
        with pytest.raises(BlockingIOError):
            stranger.accept()
