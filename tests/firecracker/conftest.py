"""What is true only of VMs. A fresh server boots one before it serves, so these tests share the one they have."""

import pytest

pytest.register_assert_rewrite("tests.blackbox.wire", "tests.blackbox.state")

from tests.blackbox.state import Keeper, assert_empties, restart  # noqa: E402
from tests.blackbox.wire import Box  # noqa: E402
from tests.harness import Server  # noqa: E402


@pytest.fixture(scope="module")
def box(server):
    """Shared by a module's tests."""
    with Box(server, timeout=3600) as created:
        yield created


@pytest.fixture(scope="session")
def second_server():
    with Server() as running:
        yield running


@pytest.fixture
def own_server(second_server):
    """For a test that restarts it, with any settings. It has no sandbox before, and must be able to lose all after."""
    usual = second_server.config.read_text()
    yield second_server
    if second_server.process.poll() is not None or second_server.config.read_text() != usual:
        second_server.firecracker.clear()
        restart(second_server)
    assert_empties(second_server)


@pytest.fixture
def kept(own_server):
    return Keeper(own_server, timeout=3600)
