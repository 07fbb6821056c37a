"""Policies, rules and credential references for the native API, and the way across to E2B's."""

from uuid import UUID, uuid4

import e2b

from tests.native.client import Sandbox, expect

PROFILES = "X-Space-Egress-Profiles"
REFERENCES = "/v1/credential-references"


def policy(default="deny", allow=(), deny=(), **more):
    return {"egress": {"default_action": default, "allow": list(allow), "deny": list(deny)}, **more}


def create(client, key=None, headers=None, **fields):
    return client.call("POST", "/v1/sandboxes", {"template": "seed:latest", **fields}, key, headers)


def through_e2b(client, **body):
    id = expect(client.server.api("POST", "/sandboxes", {"templateID": "base", **body}), 201)["sandboxID"]
    return Sandbox(client, f"sbx_{UUID(id)}")


def with_sdk(box):
    return e2b.Sandbox.connect(box.e2b_id, **box.client.server.sdk_options)


def set_policy(box, given):
    box.patch(network_policy={"mode": "set", "policy": given})


def register(client, provider="builtin", **fields):
    return client.call("POST", REFERENCES, {"provider": provider, "request_id": uuid4().hex, **fields})


def reference(client, provider="builtin", **fields):
    return expect(register(client, provider, **fields), 201)["credential_reference_id"]


def rule(headers, methods=("GET",), exact_host="api.example.com", **destination):
    """`headers` has the reference for each name."""
    return {
        "rule_id": uuid4().hex,
        "destination": {"exact_host": exact_host, "port": 443, **destination},
        "credential_header_bindings": [{"header_name": k, "credential_reference_id": v} for k, v in headers.items()],
        "supported_http_methods": list(methods),
    }


def injecting(*rules, default="allow", **more):
    return policy(default, tls_interception="on", network_credential_rules=list(rules), **more)
