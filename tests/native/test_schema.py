"""The OpenAPI file: what the discovery paths serve of it, and whether the server's replies keep to it."""

import json
from contextlib import closing

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from tests.harness import ROOT, Server
from tests.lab.namespace import Machine
from tests.native.client import Client, expect, refusal
from tests.native.fuzzing import Guide

DOCUMENT = (ROOT / "native-api/openapi.json").read_text()
SETTINGS = """
host: {max_sandboxes: 4, memory_overcommit: 1024, queue_seconds: 0}
network: {profile: offline}
warm: {max: 4, max_memory_mib: 16}
"""
ENDLESS = ["GET /v1/sandboxes/{id}/lifecycle-events", "GET /v1/sandboxes/{id}/metrics-stream"]
DISRUPTIVE = [f"POST /admin/api/v1/{name}" for name in ("drain", "backups", "pool:grow", "pool:shrink")]
NEEDS_WEBSOCKET = "GET /v1/sessions/{session_id}/attach"


def tiers(document: dict) -> dict[str, str]:
    return {
        f"{method.upper()} {path}": operation["x-tier"]
        for path, item in document["paths"].items()
        for method, operation in item.items()
        if isinstance(operation, dict)
    }


def closed(schema: dict) -> dict:
    """Clients must expect further keys, but this server may send none that the file lacks."""
    return {"additionalProperties": False} | schema if {"type", "properties"} <= schema.keys() else schema


@pytest.mark.parametrize("prefix", ["", "/api"])
@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/openapi-m1.json", {"stable"}),
        ("/openapi.json", {"stable", "incubating"}),
        ("/openapi-full.json", {"stable", "incubating", "hidden"}),
    ],
    ids=["stable", "incubating", "hidden"],
)
def test_discovery(server, client, prefix, path, shown):
    reply = server.request("GET", prefix + path)
    if "hidden" in shown:
        assert refusal(reply)[:2] == (401, "unauthorized")
        reply = client.call("GET", prefix + path)
    served = expect(reply, 200)
    assert tiers(served) == {route: tier for route, tier in tiers(json.loads(DOCUMENT)).items() if tier in shown}


def test_the_stable_tier_is_spaces_fourteen_operations(client):
    assert len([route for route in tiers(client.get("/openapi-m1.json")) if " /v1/" in route]) == 14


def test_it_is_valid_openapi(client):
    validate(client.get("/openapi-full.json"))


@pytest.fixture
def sealed_client():
    """The server and the fuzzer share a network namespace with only a loopback, so no request can lead anywhere."""
    with closing(Machine()) as machine, machine.entered(), Server(SETTINGS) as server:
        yield Client(server)


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_schemathesis_finds_no_reply_outside_the_schema(sealed_client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    import schemathesis.cli  # It takes a second, and keeps its caches where it is first imported.

    document = json.loads(DOCUMENT, object_hook=closed)
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    guide = Guide(sealed_client)
    schemathesis.hook("before_call")(lambda context, case, kwargs: guide.before_call(context, case, kwargs))
    schemathesis.hook("after_call")(lambda context, case, response: guide.after_call(context, case, response))

    arguments = ["--config-file", str(ROOT / "tests/native/schemathesis.toml"), "run", "openapi.json"]
    arguments += ["--url", sealed_client.server.url, *(f"--exclude-name={route}" for route in ENDLESS + DISRUPTIVE)]
    with pytest.raises(SystemExit) as ended:
        schemathesis.cli.schemathesis(arguments)
    assert ended.value.code == 0, "its report is in the captured output"
    assert tiers(document).keys() - guide.served == {*ENDLESS, *DISRUPTIVE, NEEDS_WEBSOCKET}

    validator = Draft202012Validator(document | {"$ref": "#/components/schemas/Operation"})
    for operation in guide.operations():
        validator.validate(operation)
        assert operation["terminal_error_code"] != "operation_failed", operation
