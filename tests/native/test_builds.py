"""The admin routes that build templates."""

import uuid

import pytest
from e2b import Sandbox as E2BSandbox

from tests.harness import wait_for
from tests.native.building import ADMIN, build, enter, submit
from tests.native.client import refusal
from tests.native.commands import run


def step(command: str) -> dict:
    return {"run": {"command": command}}


def version_in(client, template: str) -> bytes:
    with client.create(template=template) as box:
        return run(box, "cat", "/etc/version")[1].strip()


def test_a_build_is_a_release_that_both_apis_use(client):
    name = enter(client, description="Ours")
    first = build(
        client, name, step("echo one >/etc/version") | {"display_name": "mark"}, publish_tags=["latest", "v1"]
    )
    assert first["state"] == "succeeded" and "For a test" in first["log"] and "[1/1] mark" in first["log"]
    second = build(client, name, step("echo two >>/etc/version"), origin={"from_template": {"base": f"{name}:v1"}})

    template = client.get(f"/v1/templates/{name}")
    assert template["description"] == "Ours" and template in client.get(ADMIN)
    assert {variant["reference"]: variant["content_hash"] for variant in template["variants"]} == {
        f"{name}:v1": first["content_hash"],
        f"{name}:latest": second["content_hash"],
    }
    assert version_in(client, f"{name}@{first['content_hash']}") == b"one"
    with E2BSandbox.create(name) as sandbox:
        assert sandbox.files.read("/etc/version") == "one\ntwo\n"
        assert refusal(client.call("DELETE", f"{ADMIN}/{name}"))[:2] == (409, "conflict")
    wait_for(lambda: client.call("DELETE", f"{ADMIN}/{name}").status == 204, "the template to be free")
    assert client.call("GET", f"/v1/templates/{name}").status == 404


def test_packages_names_stay_text_and_a_failure_keeps_the_release(client):
    name = enter(client)
    stand_in = (
        'printf \'#!/bin/sh\\nprintf "%%s|" "$@" >/etc/version\' >/usr/local/bin/pip; chmod +x /usr/local/bin/pip'
    )
    packages = ["a>=1", "it's; $(false)"]
    build(
        client,
        name,
        step(f"rm -f /usr/local/bin/pip; {stand_in}"),
        {"package_install": {"manager": "pip", "packages": packages}},
    )
    failed = build(client, name, step("echo spoilt >/etc/version; echo why; false"))
    assert (failed["state"], failed["content_hash"]) == ("failed", None) and failed["error"].endswith("why")
    assert version_in(client, name) == b"install|a>=1|it's; $(false)|"


def test_an_entry_outlasts_the_server_until_it_is_deleted(own_client):
    kept, deleted = enter(own_client, description="Kept"), enter(own_client)
    assert own_client.call("DELETE", f"{ADMIN}/{deleted}").status == 204
    own_client.server.stop()
    own_client.server.start()
    described = {each["name"]: each["description"] for each in own_client.get("/v1/templates")["data"]}
    assert described[kept] == "Kept" and deleted not in described
    assert refusal(own_client.call("POST", ADMIN, {"name": kept}))[:2] == (409, "conflict")


@pytest.mark.parametrize(("name", "status"), [("a b", 400), ("a:b", 400), ("seed", 409), ("desktop", 409), (7, 422)])
def test_a_bad_name(client, name, status):
    assert refusal(client.call("POST", ADMIN, {"name": name}))[0] == status


def test_a_bad_recipe(client):
    name = enter(client)
    assert refusal(submit(client, "nobody-made-this"))[0] == 404
    assert refusal(submit(client, "seed"))[0] == refusal(submit(client, name, origin={}))[0] == 400
    assert refusal(submit(client, name, {"copy": {}}))[0] == 422
    for bad in ({}, step(""), {"package_install": {"manager": "apt", "packages": ["-o"]}}):
        assert refusal(submit(client, name, bad))[0] == 400
    assert refusal(client.call("GET", f"{ADMIN}/{name}/builds/{uuid.uuid4()}"))[0] == 404
