"""Fixtures and markers for every suite that pytest runs."""

import os
import signal
from contextlib import nullcontext

import pytest
from e2b import Sandbox, connection_config

from tests.harness import BALANCED, EMULATED, PATIENCE, RUNTIME, Client, Server, read_or_empty

connection_config.REQUEST_TIMEOUT *= PATIENCE
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, every server would ignore it.


def pytest_collection_modifyitems(config, items):
    for item in items:
        if RUNTIME != "container" and (mark := item.get_closest_marker("container_only")):
            item.add_marker(pytest.mark.skip(f"only for containers: {mark.args[0]}"))
        if RUNTIME != "firecracker" and item.get_closest_marker("firecracker_only"):
            item.add_marker(pytest.mark.skip("only for 'scripts/test firecracker'"))
        if BALANCED and (mark := item.get_closest_marker("one_host")):
            item.add_marker(pytest.mark.skip(f"not through a load balancer: {mark.args[0]}"))
        if EMULATED and item.get_closest_marker("heavy"):
            item.add_marker(pytest.mark.skip("too slow under emulation"))
        if EMULATED:
            item.add_marker(pytest.mark.timeout(float(config.getini("timeout")) * PATIENCE))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failure shows the end of the log of each server that the test was given."""
    report = yield
    for name, value in (item.funcargs or {}).items() if report.failed else ():
        for each in value.servers if isinstance(value, Client) else ():
            report.sections.append((f"log of {getattr(each, 'name', name)}", read_or_empty(each.log)[-4000:]))
    return report


@pytest.fixture(scope="session")
def shared_cluster():
    from tests.cluster.rig import Cluster, missing  # Other suites need none of its packages.

    if why := missing():
        pytest.skip(why)
    with Cluster() as running:
        yield running


@pytest.fixture(scope="session")
def server(request):
    """A server with the default settings. The SDK finds it as a user's program would: through the environment."""
    chosen = nullcontext(request.getfixturevalue("shared_cluster")) if BALANCED else Server(warm=True)
    with chosen as running, pytest.MonkeyPatch.context() as patch:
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
