"""Credential references and the rules that name them. tests/network/test_native.py sees them arrive."""

from uuid import UUID, uuid4

import pytest

from tests.native.client import expect, refusal
from tests.native.network_support import REFERENCES, create, injecting, reference, register, rule, set_policy

ARN = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:agents/crm-AbCdEf"


@pytest.fixture
def key(client):
    return reference(client, value="value")


def test_a_request_id_makes_one_reference_also_after_a_restart(own_client):
    first = reference(own_client, request_id="once", value="never shown")
    own_client.server.stop()
    own_client.server.start()
    assert reference(own_client, request_id="once", value="never shown") == first == str(UUID(first))
    for other in ({"value": "other"}, {"value": "never shown", "scope": {"rate_per_minute": 1}}):
        assert refusal(register(own_client, request_id="once", **other))[:2] == (409, "idempotency_conflict")
    listed = own_client.server.api("GET", "/secrets")
    assert [secret["secretID"] for secret in listed.json] == [f"sec_{UUID(first).hex}"]
    assert "never shown" not in listed.body.decode() + own_client.server.log.read_text()


@pytest.mark.parametrize(
    ("status", "provider", "fields"),
    [
        (403, "aws_secrets_manager", {"secret_arn": ARN}),
        (403, "file", {"path": "/run/agents/key"}),
        (403, "env", {"variable": "AGENT_KEY"}),
        (403, "vault", {"path": "secret/agents", "field": "token"}),
        (400, "aws_secrets_manager", {"secret_arn": "agents/crm"}),
        (400, "aws_secrets_manager", {"secret_arn": "arn:aws:s3:::bucket"}),
        (400, "aws_secrets_manager", {"secret_arn": f"{ARN}#field"}),
        (400, "file", {"path": "/run/agents/../key"}),
        (400, "vault", {"path": "secret/agents"}),
        (400, "builtin", {"value": ""}),
        (400, "builtin", {"value": "x" * 65537}),
        (400, "builtin", {"value": "x", "request_id": ""}),
        (400, "builtin", {"value": "x", "scope": {"hosts": []}}),
        (400, "builtin", {"value": "x", "scope": {"hosts": ["not a host"]}}),
        (400, "builtin", {"value": "x", "scope": {"expires_at": "soon"}}),
        (400, "builtin", {"value": "x", "scope": {"rate_per_minute": 0}}),
        (422, "builtin", {"value": "x", "scope": {"host": "a.com"}}),
        (422, "builtin", {"value": "x", "name": "key"}),
        (422, "builtin", {"value": "x", "request_id": None}),
        (422, "builtin", {}),
        (422, "aws_secrets_manager", {"secret_arn": ARN, "value": "x"}),
        (422, "file", {"path": "/run/agents/key", "field": "token"}),
        (422, "keychain", {}),
    ],
)
def test_a_bad_reference_is_refused(client, status, provider, fields):
    assert refusal(register(client, provider, **fields))[0] == status


def test_a_reference_stays_while_a_policy_uses_it(client, box, key):
    given = injecting(rule({"x-key": key}, ["GET", "HEAD"], port=8443, path_prefix="/v1"))
    set_policy(box, given)
    assert box.get("/network-policy") == {"version": "v1", **given}
    box.do("stop")
    assert refusal(client.call("DELETE", f"{REFERENCES}/{key}"))[:2] == (412, "failed_precondition")
    box.patch(network_policy={"mode": "inherit_template_default"})
    assert [client.call("DELETE", f"{REFERENCES}/{id}").status for id in (key, key, "key")] == [204, 404, 400]


def test_a_randomized_placeholder_is_neither_shown_nor_bypassed(client, box):
    body = {"name": uuid4().hex, "value": "value", "randomizedPlaceholder": True}
    secret = expect(client.server.api("POST", "/secrets", body), 201)
    set_policy(box, injecting(rule({"X-Key": secret["secretID"]})))
    info = client.server.api("GET", f"/sandboxes/{box.e2b_id}")
    rules = info.json["network"]["rules"]
    assert rules["api.example.com:443"][0]["transform"]["headers"].keys() == {"x-key"}
    assert secret["placeholder"] not in info.body.decode()
    assert client.server.api("PUT", f"/sandboxes/{box.e2b_id}/network", {"rules": rules}).status == 400


def test_a_bad_rule_is_refused(client, key):
    good = rule({"x-key": key})
    names = ("Host", "content-length", "TE", "proxy-authorization", "X-Space-Id", "space-credential", "a b", "")
    wrong_values = [
        *(injecting(rule({name: key})) for name in names),
        *(injecting(rule({"x": key}, path_prefix=path)) for path in ("", "v1", "/a/../b", "/a//b", "/%41", "/a?b")),
        *(injecting(rule({"x": key}, exact_host=host)) for host in ("*.a.com", "198.51.100.1", "a.com:443")),
        *(injecting(rule({"x": key}, port=port)) for port in (0, 65536)),
        *(injecting(rule(headers)) for headers in ({}, {"x": key, "X": key}, {"x": "key"}, {"x": str(uuid4())})),
        injecting(rule({"x": key}, [])),
        injecting(good, good),
        injecting(*(rule({"x": key}) for _ in range(129))),
        injecting(good) | {"tls_interception": "off"},
    ]
    wrong_shapes = [
        injecting(rule({"x": key}, ["PUT"])),
        injecting(rule({"x": key}, path="/")),
        injecting(good | {"x": 1}),
    ]
    for status, policies in ((400, wrong_values), (422, wrong_shapes)):
        for given in policies:
            assert create(client, network_policy=given).status == status, given
