import pytest

from tests.harness import Server

pytest.register_assert_rewrite("tests.blackbox.cli.support")

from tests.blackbox.cli.support import Cli  # noqa: E402


@pytest.fixture(scope="module")
def server():
    """Not the shared one, since these tests add tenants and keys, and list all that there is."""
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def cli(server):
    return Cli(server)


@pytest.fixture(scope="module")
def web(cli):
    cli("sandbox", "create", "--name", "web")
    return "web"
