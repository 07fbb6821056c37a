"""`alcove tenant`, `key`, `secret` and `audit`."""

import json
import re

import pytest

from tests.blackbox.cli.support import Cli, Terminal
from tests.harness import ALCOVE, wait_for


def works(server, key):
    return server.request("GET", "/sandboxes", None, {"X-API-Key": key}).status == 200


def test_a_tenant_from_its_start_to_its_end(cli, server):
    cli("tenant", "create", "research", "--quota", "sandboxes=1", "--quota", "memory_mib=65536")
    key = cli("key", "create", "ci", "--tenant", "research", "--expires-in", "90d")
    assert re.fullmatch("e2b_[0-9a-f]{40}", key)
    theirs = Cli(server, key)
    created = theirs("sandbox", "create")
    assert "quota" in theirs.refusal("sandbox", "create")
    assert "scope" in theirs.refusal("tenant", "create", "more")

    assert created not in cli("sandbox", "list")
    for asker in (cli, theirs):
        assert re.search(f"^research +{created}", asker("sandbox", "list", "--all-tenants"), re.M)
    assert cli.sh(created, "echo in", "--tenant", "research") == "in"
    assert re.search(r"^research +1/1 +\d+ +1024/65536 ", cli("tenant", "list"), re.M)

    cli("tenant", "quota", "research", "cpus=4", "memory_mib=none")
    quotas = cli.json("tenant", "show", "research")["quotas"]
    assert {name: limit for name, limit in quotas.items() if limit is not None} == {"sandboxes": 1, "cpus": 4}
    assert re.search("^sandboxes +1 +1$", cli("tenant", "show", "research"), re.M)

    assert "sandbox" in cli.refusal("tenant", "delete", "research")
    cli("sandbox", "kill", created, "--tenant", "research")
    cli("tenant", "delete", "research")
    assert not works(server, key)


@pytest.mark.parametrize(
    ("quota", "message"),
    [
        ("memory=1", "(did you mean 'memory_mib'?)"),
        ("cpus", "give cpus=N"),
        ("cpus=-1", "give cpus=N"),
        ("=", "no quota"),
    ],
)
def test_a_bad_quota_makes_no_tenant(cli, quota, message):
    assert message in cli.refusal("tenant", "create", "unmade", "--quota", quota, status=2)
    assert "unmade" not in cli("tenant", "list")


def test_a_command_keeps_to_the_tenants_rate(cli, server):
    cli("tenant", "create", "slow", "--quota", "requests_per_second=1")
    created = cli("sandbox", "create", "--tenant", "slow")
    theirs = Cli(server, cli("key", "create", "own", "--tenant", "slow"))
    theirs("sandbox", "kill", created)
    assert cli.json("sandbox", "list", "--tenant", "slow") == []


def test_keys_go_by_name(cli, server):
    cli("tenant", "create", "other")
    cli("key", "create", "bot", "--tenant", "other")
    made = cli.json(
        "key", "create", "bot", "--scope", "read,volumes", "--scope", "manage", "--expires-at", "2999-01-01T00:00:00Z"
    )
    assert made["scopes"] == ["read", "volumes", "manage"]
    row = f"^default +bot +{made['key'][-4:]} .* 299.* read, volumes, manage +- +{made['id'][-8:]}$"
    assert re.search(row, cli("key", "list"), re.M)
    assert made["id"] in cli("audit", "--target", "bot", "--tenant", "default")
    assert "--tenant" in cli.refusal("key", "revoke", "bot")

    second = cli("key", "rotate", "bot", "--tenant", "default", "--grace", "1h")
    assert works(server, made["key"]) and works(server, second)
    third = cli("key", "rotate", made["id"])
    assert not works(server, second) and works(server, third)
    cli("key", "revoke", "bot", "--tenant", "default")
    assert not works(server, third)
    assert [key["tenant"] for key in cli.json("key", "list") if key["name"] == "bot"] == ["other"]


def test_a_secret_keeps_the_limits_that_are_not_named(cli, tmp_path):
    cli("secret", "set", "token", "--host", "a.example.com", "--host", "*.example.org", input=b"first\n")
    (tmp_path / "value").write_text("second")
    cli("secret", "set", "token", "--file", tmp_path / "value")
    changed = cli.json("secret", "set", "token", "--rate", "5", "--expires-at", "2999-01-01T00:00:00Z", input=b"third")
    assert changed["metadata"] == {
        "alcove.hosts": "a.example.com,*.example.org",
        "alcove.rate_per_minute": "5",
        "alcove.expires_at": "2999-01-01T00:00:00.000Z",
    }
    assert re.search(r"^token +3 .* a.example.com,\*.example.org +\${e2b.secrets.token}$", cli("secret", "list"), re.M)
    cli("secret", "delete", "token")
    assert "no such secret" in cli.refusal("secret", "delete", "token")


def test_a_final_newline_is_no_part_of_a_secret(cli):
    cli("secret", "set", "largest", input=b"x" * 65536 + b"\r\n")
    for value, message in [(b"x" * 65537, "longer"), (b"\n", "empty"), (b"a\0b", "UTF-8"), (b"\xff", "UTF-8")]:
        assert message in cli.refusal("secret", "set", "largest", input=value)
    assert "unexpected argument" in cli.refusal("secret", "set", "largest", "value", status=2)


@pytest.mark.parametrize(("keys", "status"), [("hunter2\r", 0), ("\x03", 1)])
def test_a_typed_secret_is_not_shown(cli, keys, status):
    with Terminal([ALCOVE, "secret", "set", f"typed-{status}"], cli.env) as terminal:
        terminal.expect("Value: ")
        terminal.type(keys)
        assert terminal.status() == status
        assert b"hunter2" not in terminal.look()
    assert (f"typed-{status}" in cli("secret", "list")) == (status == 0)


def test_lists_and_the_audit_log_go_beyond_a_page(cli, server):
    cli("tenant", "create", "busy")
    names = [f"s{number}" for number in range(105)]
    for name in names:
        assert server.api("POST", "/secrets", {"name": name, "value": "v"}, {"X-Alcove-Tenant": "busy"}).status == 201
    assert sorted(each["name"] for each in cli.json("secret", "list", "--tenant", "busy")) == sorted(names)

    audit = ["audit", "--tenant", "busy", "--kind", "change"]
    wait_for(lambda: len(cli.json(*audit, "--limit", "1000")) == 106, "the records")
    exported = [json.loads(line) for line in cli(*audit, "--export", "--since", "1h").splitlines()]
    assert exported[::-1][:103] == cli.json(*audit, "--limit", "103")
    assert len(cli(*audit).splitlines()) == 1 + 50
    assert re.search("busy +default/initial +201 +POST /admin/api/v1/tenants +busy", cli("audit", "--target", "busy"))
    assert (
        cli(*audit, "--export", "--until", "2001-01-01") == cli(*audit, "--export", "--since", "2999-01-01 12:00") == ""
    )
    assert "--since must be an age" in cli.refusal("audit", "--since", "soon", status=2)


def test_the_audit_log_of_a_sandbox(cli):
    created = cli("sandbox", "create")
    wait_for(lambda: created in cli("audit", "--target", created[-8:]), "its record")
    assert "no record is about 'nothing'" in cli.refusal("audit", "--target", "nothing")


def test_templates_as_json(cli):
    assert {"name": "base", "status": "ready", "builtin": True}.items() <= cli.json("template", "list")[0].items()
