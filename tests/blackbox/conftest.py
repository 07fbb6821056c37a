import pytest

from tests.harness import Server

pytest.register_assert_rewrite("tests.blackbox.wire", "tests.blackbox.state")

from tests.blackbox.wire import Box  # noqa: E402


@pytest.fixture
def own_server():
    """For a test that stops the server, or counts what it holds."""
    with Server() as running:
        yield running


@pytest.fixture
def box(server):
    with Box(server) as created:
        yield created
