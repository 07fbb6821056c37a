"""Secrets whose values live elsewhere."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from e2b import Secret

from tests.harness import wait_for
from tests.lab import Request
from tests.network.secret_backends import VAULT, Aws, Vault
from tests.network.secret_support import HOST, OTHER_HOST, Caller, make_secret, rule, trail


@pytest.fixture(scope="module")
def vault(lab, tmp_path_factory):
    if not VAULT:
        pytest.skip("needs Vault: no `vault` in build/vault/bin or on PATH, and no micromamba to install it")
    with Vault(tmp_path_factory.mktemp("vault")) as running:
        yield running


@pytest.fixture(scope="module")
def aws(lab, tmp_path_factory):
    with Aws(tmp_path_factory.mktemp("aws")) as running:
        yield running


@contextmanager
def serving(lab, environment=None, **settings):
    with (
        lab.server(f"secrets: {json.dumps(settings)}", environment=environment) as server,
        Caller(lab, server) as caller,
    ):
        yield server, caller


def fetch(server, caller, source):
    caller.use(make_secret(server, source=source))
    return caller.key()


def test_files_and_variables(lab, tmp_path):
    file = tmp_path / "key"
    defined = {"crm": {"source": f"file:{file}", "hosts": [HOST]}}
    with serving(lab, {"AGENT_KEY": "variable"}, defined=defined, allow_sources=["env:AGENT_"]) as (server, caller):
        caller.use("crm", [HOST, OTHER_HOST])
        assert caller.key() == 403
        for value in ("first", "second"):
            file.write_text(f"{value}\n")
            assert (caller.key(), caller.key(f"https://{OTHER_HOST}/")) == (value, 403)
        assert fetch(server, caller, "env:AGENT_UNSET") == 403
        assert fetch(server, caller, "env:AGENT_KEY") == "variable"

        server.stop()
        server.configure()
        server.start()
        assert caller.key() == 403


def test_vault(lab, vault):
    with serving(lab, vault=vault.settings, allow_sources=["vault:secret/agents"]) as (server, caller):
        vault.put("agents/crm", token="first-value", number=1)
        assert fetch(server, caller, "vault:secret/agents/missing#token") == 403
        assert fetch(server, caller, "vault:secret/agents/crm#number") == 403
        assert fetch(server, caller, "vault:secret/agents/crm#token") == "first-value"
        vault.put("agents/crm", token="second-value")
        assert caller.key() == "second-value"

        vault.call("POST", "auth/token/revoke", token=vault.token)
        assert caller.key() == 403
        vault.issue_token()
        assert caller.key() == "second-value"
        vault.call("DELETE", "secret/data/agents/crm")
        assert caller.key() == 403

        log = server.log.read_text()
        assert "Vault has no such secret" in log and "-value" not in log and vault.token not in log


def test_a_burst_gets_exactly_its_rate(lab, vault):
    vault.put("burst", token="value")
    with serving(lab, vault=vault.settings, allow_sources=["vault:"]) as (server, caller):
        secret, mark = make_secret(server, source="vault:secret/burst#token", rate_per_minute=2), lab.mark()
        caller.use(secret)
        burst = f"curl -s --parallel --parallel-immediate -o '/tmp/#1' -w '%{{http_code}} ' 'https://{HOST}/[1-20]'"
        assert sorted(caller.sandbox.commands.run(burst).stdout.split()) == ["200"] * 2 + ["429"] * 18
        assert [request.headers["key"] for request in lab.since(mark, Request)] == ["value"] * 2
        assert [entry["event"] for entry in trail(server, secret)] == ["created"] + ["used"] * 2 + ["refused"] * 18


def test_vault_must_have_a_certificate_that_verifies(lab, vault):
    vault.put("verified", token="value")
    variables = {"VAULT_ADDR": vault.address, "VAULT_TOKEN": vault.token}
    with serving(lab, variables, allow_sources=["vault:"]) as (server, caller):
        assert fetch(server, caller, "vault:secret/verified#token") == 503
        assert "certificate" in server.log.read_text()
        server.stop()
        server.start(VAULT_CACERT=str(vault.ca_file))
        assert caller.key() == "value"


def test_aws(lab, aws):
    manager = aws.client()
    with serving(lab, aws=aws.settings, allow_sources=["aws:"]) as (server, caller):
        arn = aws.client(region="us-east-2").create_secret(Name="far", SecretString='{"user": "ann"}')["ARN"]
        manager.create_secret(Name="binary", SecretBinary=b"\xff")
        manager.create_secret(Name="agents/crm", SecretString="first")
        assert fetch(server, caller, f"aws:{arn}#user") == "ann"
        for source in (f"aws:{arn}#missing", "aws:missing", "aws:binary", "aws:agents/crm#user"):
            assert fetch(server, caller, source) == 403
        assert fetch(server, caller, "aws:agents/crm") == "first"
        manager.put_secret_value(SecretId="agents/crm", SecretString="second")
        assert caller.key() == "second"
        manager.delete_secret(SecretId="agents/crm")
        assert caller.key() == 403


def test_aws_takes_a_session_from_the_environment(lab, aws):
    aws.client().create_secret(Name="session", SecretString="value")
    variables = {
        "AWS_REGION": aws.region,
        "AWS_ENDPOINT_URL": aws.endpoint,
        "AWS_ACCESS_KEY_ID": aws.session["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": aws.session["SecretAccessKey"],
        "AWS_SESSION_TOKEN": aws.session["SessionToken"],
    }
    with serving(lab, variables, allow_sources=["aws:"]) as (server, caller):
        assert fetch(server, caller, "aws:session") == "value"
        server.stop()
        server.start(AWS_SECRET_ACCESS_KEY="wrong")
        assert caller.key() == 403


def test_a_hung_backend_holds_up_nothing_else_and_no_revocation(lab, vault, aws):
    vault.put("slow", token="old")
    aws.client().create_secret(Name="quick", SecretString="quick")
    settings = {"vault": vault.settings, "aws": aws.settings, "allow_sources": ["vault:", "aws:"]}
    with serving(lab, **settings) as (server, caller), ThreadPoolExecutor(1) as pool:
        quick = make_secret(server, source="aws:quick")

        def during_a_fetch(change):
            slow = make_secret(server, source="vault:secret/slow#token")
            caller.set_rules({HOST: rule(Key=Secret.fill(slow)), OTHER_HOST: rule(Key=Secret.fill(quick))})
            with vault.frozen():
                reply = pool.submit(caller.sandbox.commands.run, f"curl -sS -w ' %{{http_code}}' https://{HOST}/")
                wait_for(vault.has_unread_request, "the fetch")
                assert caller.key(f"https://{OTHER_HOST}/") == "quick"
                mark = lab.mark()
                change(slow.name, reply)
            return reply.result().stdout.split()[-1], [request.headers["key"] for request in lab.since(mark, Request)]

        options = server.sdk_options
        assert during_a_fetch(lambda name, _: Secret.destroy(name, **options)) == ("403", [])
        assert during_a_fetch(lambda name, _: Secret.update(name, "new", {}, **options)) == ("200", ["new"])
        assert during_a_fetch(lambda _, reply: reply.result()) == ("503", [])


def test_a_backend_that_is_down_is_bridged_only_by_the_cache(lab, tmp_path):
    with Aws(tmp_path) as aws, serving(lab, aws=aws.settings, allow_sources=["aws:"], cache_seconds=3600) as running:
        server, caller = running
        aws.client().create_secret(Name="key", SecretString="value")
        assert fetch(server, caller, "aws:key") == "value"
        aws.stop()
        assert caller.key() == "value"

        secret = make_secret(server, source="aws:key")
        caller.use(secret)
        assert [caller.key() for _ in range(3)] == [503] * 3
        assert trail(server, secret)[-1]["reason"] == "its backend does not answer"
        assert server.log.read_text().count(f"secret '{secret.name}'") == 1
