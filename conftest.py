"""Fixtures for tests/blackbox and compat-tests/python."""

import os

import pytest
from e2b import Sandbox

from tests.harness import Server


@pytest.fixture(scope="session")
def server():
    """A server with the default settings. The SDK finds it as a user's program would: through the environment."""
    with Server() as running, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("E2B_")]:
            patch.delenv(name)
        for name, value in running.env.items():
            patch.setenv(name, value)
        yield running


@pytest.fixture
def sandbox(server):
    created = Sandbox.create()
    yield created
    created.kill()
