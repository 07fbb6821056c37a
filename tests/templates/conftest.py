"""Registries on the loopback, and a server that may pull from them. No test here names a public one."""

import pytest
import trustme

from tests.harness import Server
from tests.templates.mock_registry import MockRegistry
from tests.templates.pulling import allowing
from tests.templates.registry import run_registry


@pytest.fixture(scope="session")
def registry_files(tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("registry"), trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "leaf.pem")
    return directory


@pytest.fixture(scope="session")
def registry(registry_files):
    with run_registry(registry_files) as running:
        yield running


@pytest.fixture(scope="session")
def locked(registry_files):
    """It has the same images, behind TLS and a password."""
    leaf = str(registry_files / "leaf.pem")
    with run_registry(registry_files, {"tls": {"certificate": leaf, "key": leaf}}, locked=True) as running:
        yield running


@pytest.fixture(scope="session")
def mocks():
    with MockRegistry() as first, MockRegistry() as second:
        yield first, second


@pytest.fixture
def mock(mocks):
    for each in mocks:
        each.forget()
    return mocks[0]


@pytest.fixture
def other(mocks, mock):
    return mocks[1]


@pytest.fixture(scope="session")
def puller(registry, locked, mocks, registry_files):
    hosts = [each.host for each in (registry, *mocks)]
    trust = {locked.host: {"ca_file": str(registry_files / "ca.pem")}}
    with Server(allowing(*hosts, registries=trust), environment={"AWS_ENDPOINT_URL_ECR": f"http://{hosts[2]}"}) as own:
        yield own
