"""Every test here runs in the lab. That takes a pytest of its own: see tests/lab/__init__.py."""

import pytest

from tests.lab import Lab

pytest.register_assert_rewrite("tests.blackbox.wire")


@pytest.fixture(scope="session", autouse=True)
def lab():
    with Lab() as running:
        yield running


@pytest.fixture(scope="session")
def server(lab):
    """A server in the lab with the default settings, which the SDK finds through the environment."""
    with lab.server() as running, pytest.MonkeyPatch.context() as patch:
        for name, value in running.env.items():
            if name.startswith(("E2B_", "SPACE_")):
                patch.setenv(name, value)
        yield running
