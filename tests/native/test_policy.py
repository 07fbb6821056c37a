"""Policies and profiles as they are read and shown. tests/network/test_native.py has what they do."""

import json
import os
import subprocess

import pytest

from tests.harness import ALCOVE
from tests.native.client import Sandbox, expect, refusal
from tests.native.network_support import PROFILES, create, policy, through_e2b

OPEN = {"version": "v1", "egress": {"default_action": "allow", "allow": [], "deny": []}}


def test_a_policy_is_shown_in_its_normal_form(client):
    forms = [
        ({"domain": " API.Example.com.. "}, {"domain": "api.example.com"}),
        ({"wildcard_domain": "*.Example.org."}, {"wildcard_domain": "*.example.org"}),
        ({"cidr": "198.51.100.77/24"}, {"cidr": "198.51.100.0/24"}),
        ({"cidr": "198.51.100.1/32"},) * 2,
        ({"ip": "::ffff:198.51.100.7"}, {"ip": "198.51.100.7"}),
        ({"ip": "2001:db8::1"},) * 2,
        ({"cidr": "2001:db8::/32"},) * 2,
        ({"ip": "198.51.100.8", "ports": ["22", "80-90"]}, {"ip": "198.51.100.8", "ports": [22, "80-90"]}),
    ]
    given, shown = zip(*forms, strict=True)
    interception = {"tls_interception": "on", "tls_interception_exemptions": [{"domain": "a.example", "ports": [443]}]}
    with client.create(network_policy=policy("allow", given, given, unknown=1, **interception)) as box:
        assert box.get("/network-policy") == policy("allow", shown, shown, version="v1", **interception)


def test_a_patch_replaces_the_policy_and_its_etag(box):
    first = box.call("GET", "/network-policy")
    assert first.json == OPEN
    box.patch(network_policy={"mode": "set", "policy": {"egress": {"default_action": "deny"}}})
    second = box.call("GET", "/network-policy")
    assert second.json == policy(version="v1") and second.headers["ETag"] != first.headers["ETag"]

    bad = box.call("PATCH", "", {"network_policy": {"mode": "set", "policy": policy(allow=[{"ip": "x"}])}})
    assert bad.status == 400 and box.get("/network-policy") == second.json
    box.patch(network_policy={"mode": "inherit_template_default"})
    assert box.call("GET", "/network-policy").headers["ETag"] == first.headers["ETag"]


@pytest.mark.parametrize(
    ("status", "destination"),
    [
        *((400, {"domain": text}) for text in ("", "com", "a_b.com", "-a.com", "a..com", "*.a.com", "a.com:443")),
        *((400, {"domain": text}) for text in ("198.51.100.1", f"{'a' * 64}.com", "a.com\0.org", "é.com")),
        *((400, {"wildcard_domain": text}) for text in ("*", "*.com", "a.com", "a.*.com", "*.*.a.com")),
        *((400, {"ip": text}) for text in ("a.com", "198.51.100.0/24", "198.51.100.1:80", "198.51.100")),
        *((400, {"cidr": text}) for text in ("198.51.100.1", "198.51.100.0/33", "198.51.100.0/24:80")),
        *((400, {"domain": "a.com", "ports": ports}) for ports in ([], [0], [65536], [-1], ["9-1"], ["x"], [""])),
        (400, {"domain": "a.com", "ports": list(range(1, 1026))}),
        (400, {"ip": "2001:db8::1", "ports": [80]}),
        *((422, {"domain": "a.com", "ports": ports}) for ports in (80, [1.5], [[80]])),
        *((422, shape) for shape in ({}, "a.com", {"ports": [80]}, {"domain": 1}, {"host": "a.com"})),
        (422, {"domain": "a.com", "ip": "198.51.100.1"}),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_destination_is_refused(client, status, destination):
    reply = create(client, network_policy=policy(deny=[destination]))
    assert refusal(reply)[:2] == (status, "invalid_request")


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"egress": {}},
        {"egress": {"default_action": "deny", "alow": []}},
        policy("block"),
        policy(version="v2"),
        policy(tls_interception=True),
    ],
)
def test_a_policy_of_another_shape_is_refused(client, given):
    assert refusal(create(client, network_policy=given))[:2] == (422, "invalid_request")


@pytest.mark.parametrize(
    "words",
    [
        "",
        "+",
        "packages",
        "+packages  -internet",
        "+packages,+offline",
        "+packages +packages",
        "+packages -packages",
        "-gone",
    ],
)
def test_a_bad_choice_of_profiles_is_refused(client, words):
    assert refusal(create(client, headers={PROFILES: words}))[:2] == (400, "invalid_request")


def test_the_choice_of_profiles_is_part_of_the_request(client):
    first = create(client, "profiles", {PROFILES: "+packages -internet"})
    with Sandbox(client, client.result(first)["sandbox_id"]) as box:
        assert box.get("/network-policy") == policy(version="v1")
        assert expect(create(client, "profiles", {PROFILES: "-internet +packages"}), 202)["sandbox_id"] == box.id
        for headers in ({PROFILES: "+packages"}, None):
            assert refusal(create(client, "profiles", headers))[:2] == (409, "idempotency_conflict")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[]", "must be a JSON object"),
        ('{"a": {"allow": [{"ip": "1.1.1.1"}]}, "a": {}}', "duplicate"),
        (json.dumps({"A": {"allow": [{"ip": "1.1.1.1"}]}}), "lowercase"),
        (json.dumps({"a": {"allow": []}}), "must list a destination"),
        (json.dumps({"a": {"allow": [{"wildcard_domain": "*.a.com"}]}}), "no wildcard"),
        (json.dumps({"a": {"allow": [{"ip": "1.1.1.1"}], "deny": []}}), "deny"),
        (json.dumps({"ci": {"allow": [{"ip": "1.1.1.1"}]}}), "network.profiles has that name"),
    ],
)
def test_bad_profiles_in_the_environment_stop_the_start(tmp_path, text, complaint):
    (config := tmp_path / "config.yaml").write_text("network: {profiles: {ci: {allow: [a.com]}}}")
    command = [ALCOVE, "run", "--config", config, "--", "true"]
    result = subprocess.run(command, env=os.environ | {"SPACE_EGRESS_PROFILES": text}, capture_output=True, text=True)
    assert result.returncode != 0 and "SPACE_EGRESS_PROFILES" in result.stderr and complaint in result.stderr


def test_a_policy_of_e2b_is_shown_without_its_values(client):
    secret = expect(client.server.api("POST", "/secrets", {"name": "shown-natively", "value": "hidden"}), 201)
    headers = {"X-Literal": "hidden", "Authorization": f"hidden {secret['placeholder']}"}
    rules = {"a.com": [{"transform": {"headers": headers}}], "b.com": [{"transform": {"headers": {"X": "hidden"}}}]}
    network = {"allowOut": ["A.com:443", "198.51.100.0/24"], "denyOut": ["0.0.0.0/0"], "rules": rules}
    with through_e2b(client, network=network) as box:
        reply = box.call("GET", "/network-policy")
        allowed = [{"domain": "a.com", "ports": [443]}, {"cidr": "198.51.100.0/24"}]
        assert reply.json["egress"] == policy(allow=allowed)["egress"] and b"hidden" not in reply.body
        [rule] = reply.json["network_credential_rules"]
        [binding] = rule["credential_header_bindings"]
        assert rule["destination"] == {"exact_host": "a.com", "port": 443} and binding["header_name"] == "Authorization"
        assert f"sec_{binding['credential_reference_id'].replace('-', '')}" == secret["secretID"]
        assert client.call("DELETE", f"/v1/credential-references/{secret['secretID']}").status == 412


def test_a_profile_of_e2b_is_shown_and_outlasts_a_policy(client):
    with through_e2b(client, metadata={"alcove.egress": "packages"}) as box:
        shown = box.get("/network-policy")
        assert shown["egress"]["default_action"] == "deny"
        assert {"domain": "pypi.org", "ports": [80, 443]} in shown["egress"]["allow"]
        box.patch(network_policy={"mode": "set", "policy": policy()})
        assert box.get("/network-policy") == policy(version="v1")
        box.patch(network_policy={"mode": "inherit_template_default"})
        assert box.get("/network-policy") == shown


def test_e2b_shows_a_native_policy(client):
    with client.create(
        network_policy=policy(allow=[{"domain": "a.com", "ports": [443]}], deny=[{"ip": "1.1.1.1"}])
    ) as box:
        network = client.server.api("GET", f"/sandboxes/{box.e2b_id}").json["network"]
        assert (network["allowOut"], network["denyOut"]) == (["a.com:443"], ["1.1.1.1", "0.0.0.0/0"])
