"""Every test here runs in the lab. That takes a pytest of its own: see tests/lab/__init__.py."""

import pytest
from e2b import Sandbox

from tests.lab import Lab

pytest.register_assert_rewrite("tests.blackbox.wire", "tests.network.guest")

from tests.network.guest import Guest  # noqa: E402


def pytest_collection_modifyitems(items):
    """A long wait begins in a test marked `first` and ends in one marked `last`, so that it costs no time."""
    items.sort(key=lambda item: bool(item.get_closest_marker("last")) - bool(item.get_closest_marker("first")))


@pytest.fixture(scope="session", autouse=True)
def lab():
    with Lab() as running:
        yield running


@pytest.fixture(scope="session")
def server(lab):
    """A server in the lab with the default settings, which the SDK finds through the environment."""
    with lab.server(warm=True) as running, pytest.MonkeyPatch.context() as patch:
        for name, value in running.env.items():
            if name.startswith(("E2B_", "SPACE_")):
                patch.setenv(name, value)
        yield running


@pytest.fixture
def create(lab, request):
    """Makes a Guest from the options of Sandbox.create, on that server or the default one, for this test."""
    made = []

    def create_guest(on=None, **options):
        on = on or request.getfixturevalue("server")
        made.append(guest := Guest(on, Sandbox.create(**options, **on.sdk_options)))
        guest.install(lab)
        return guest

    yield create_guest
    for guest in made:
        if guest.server.process.poll() is None:
            guest.sandbox.kill()
