"""What the tests of images share. The fixtures are in conftest.py."""

import json

import pytest
from e2b import BuildException, Template

from tests.harness import Server
from tests.templates.building import Built, build, output


def allowing(*hosts: str, registries: dict | None = None, **images) -> str:
    """Settings under which those hosts serve plain HTTP."""
    images["registries"] = {host: {"plain_http": True} for host in hosts} | (registries or {})
    return f"images: {json.dumps(images)}\n"


def pull(server: Server, reference: str, *login: str) -> Built:
    return build(Template().from_image(reference, *login), **server.sdk_options)


def run_in(server: Server, built: Built, script: str, **options) -> str:
    return output(built.name, script, **options, **server.sdk_options)


def version_of(server: Server, reference: str, *login: str) -> str:
    return run_in(server, pull(server, reference, *login), "cat /version")


def failure(server: Server, reference: str, *login: str) -> str:
    with pytest.raises(BuildException) as caught:
        pull(server, reference, *login)
    assert not list(server.data_dir.glob("images/work/*"))
    return str(caught.value)
