"""One server and one Chromium for all tests. Each test has a tenant and a browser profile of its own."""

import secrets
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import PATIENCE, Server

pytest.register_assert_rewrite("tests.dashboard.support", "tests.native.client")

from tests.dashboard.support import HOST, Tab  # noqa: E402
from tests.native.client import Client  # noqa: E402
from tests.native.tenants import add_tenant  # noqa: E402

expect.set_options(timeout=30_000 * PATIENCE)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    f"--host-resolver-rules=MAP *{HOST} 127.0.0.1, MAP * ~NOTFOUND",
]


@pytest.fixture(scope="session")
def server():
    """Sandboxes' names are below the API's, and so of one site with it, as on a real server."""
    config = "native: {login_password: open sesame}\nsnapshots: {disk_interval_seconds: 0, full_interval_seconds: 0}\n"
    with Server(config, arguments=["--public-url", f"http://{HOST}:0"], listen=False) as running:
        running.url = f"http://127.0.0.1:{running.port}"  # Only the browser is sure to know the name.
        yield running


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def client(server):
    name = f"t{secrets.token_hex(4)}"
    key = add_tenant(server, name)
    made = Client(server, key)
    made.tenant, made.key = name, key
    yield made
    for sandbox in made.get("/v1/sandboxes")["data"]:
        made.call("DELETE", f"/v1/sandboxes/{sandbox['id']}")


@pytest.fixture
def tab(server, browser):
    with browser.new_context() as context:
        context.set_default_timeout(30_000 * PATIENCE)
        opened = Tab(server, context.new_page())
        yield opened
        opened.assert_clean()
