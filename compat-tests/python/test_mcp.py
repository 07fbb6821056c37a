"""A create with `mcp`, after which the SDK starts the template's own gateway."""

import json

import pytest
from e2b import Sandbox, SandboxException

pytestmark = pytest.mark.usefixtures("server")
SERVERS = {"fetch": {}}


def test_a_templates_gateway_is_given_the_servers():
    with Sandbox.create() as source:
        source.files.write("/usr/local/bin/mcp-gateway", '#!/bin/sh\necho "$2" >/tmp/servers\n')
        source.commands.run("chmod +x /usr/local/bin/mcp-gateway")
        template = source.create_snapshot().snapshot_id
    with Sandbox.create(template, mcp=SERVERS) as sandbox:
        assert json.loads(sandbox.files.read("/tmp/servers")) == SERVERS
    assert Sandbox.delete_snapshot(template)


def test_without_a_gateway_the_sdk_says_so():
    with pytest.raises(SandboxException, match="mcp-gateway: command not found"):
        Sandbox.create("base", mcp=SERVERS)


def test_it_must_be_an_object(server):
    reply = server.api("POST", "/sandboxes", {"templateID": "base", "mcp": "fetch"})
    assert reply.status == 400
    assert "'mcp'" in reply.json["message"]
