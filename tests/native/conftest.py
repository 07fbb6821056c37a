from pathlib import Path

import pytest

from tests.harness import Server

pytest.register_assert_rewrite("tests.native.client")

from tests.native.client import Client  # noqa: E402


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent and {"server", "tenants"}.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.one_host("it does not use the shared server"))


@pytest.fixture
def client(server):
    return Client(server)


@pytest.fixture
def box(client):
    with client.create() as created:
        yield created


@pytest.fixture
def own_client():
    """For a test that stops the server."""
    with Server() as running:
        yield Client(running)
