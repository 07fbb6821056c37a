"""What a guest serves cannot act as the dashboard, on whichever origin it is seen."""

import contextlib
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect

from tests.blackbox.impostor import HTTP, Impostor
from tests.blackbox.state import Keeper
from tests.blackbox.wire import Box
from tests.dashboard.support import HOST
from tests.harness import wait_for
from tests.native.client import Client, Sandbox
from tests.native.commands import Session

SCRIPT = "<script>document.documentElement.setAttribute('data-token', sessionStorage.token)</script>"
PAGES = {
    "page.html": f"<p>from the guest</p>{SCRIPT}",
    "drawing.svg": f"<svg xmlns='http://www.w3.org/2000/svg'><text y='20'>from the guest</text>{SCRIPT}</svg>",
}
FETCH = "([url, headers]) => fetch(url, { headers, cache: 'reload' }).then((reply) => reply.text())"


@pytest.fixture(scope="module")
def app(server):
    with Box(server, timeout=900) as box:
        box.upload("/tmp/app.py", Path(__file__).with_name("guest_app.py").read_bytes())
        box.start("exec python3 /tmp/app.py")
        box.origin = f"http://8000-{box.id}.{HOST}:{server.port}"
        box.to_port = {**box.routing, "E2b-Sandbox-Port": "8000"}
        wait_for(lambda: server.request("GET", "/", headers=box.to_port).status == 200, "the app")
        yield box


def open_app(tab, app):
    page = tab.page.context.new_page()
    page.goto(app.origin)
    return page


def assert_confined(tab, path):
    """In the very tab that holds the login."""
    tab.page.goto(tab.origin + path)
    expect(tab.page.get_by_text("from the guest")).to_be_visible()
    assert tab.page.evaluate("[origin, document.documentElement.getAttribute('data-token')]") == ["null", None]
    tab.provoked += "|sandboxed"


def assert_dashboard_is_whole(tab):
    tab.page.goto("about:blank")
    tab.urls.clear()
    tab.go()
    expect(tab.button("Log out")).to_be_visible()
    assert tab.page.evaluate("self.guest") is None


def test_the_dashboards_own_replies(server):
    for path, type in ("", "text/html"), ("main.js", "text/javascript"), ("xterm.css", "text/css"):
        headers = server.request("GET", f"/dashboard/{path}").headers
        assert (headers.get_content_type(), headers["X-Content-Type-Options"]) == (type, "nosniff")
        assert "script-src 'self';" in headers["Content-Security-Policy"]
    assert server.request("HEAD", "/dashboard/").status == 200
    assert server.request("POST", "/dashboard/").status == 405
    for path in "/dashboard/../health", "/dashboard/package.json", "/dashboard//main.js", "/dashboards":
        assert server.request("GET", path).status == 404


def test_no_text_can_become_markup_or_a_worker(tab, server):
    page = tab.log_in(server.key)
    for attempt in "document.body.innerHTML = '<b>'", "navigator.serviceWorker.register('/dashboard/dom.js')":
        with pytest.raises(Error, match="Trusted"):
            page.evaluate(attempt)
    tab.provoked += "|Trusted"


def test_a_signed_url_shows_a_page_without_origin_or_scripts(tab, server, app):
    page = tab.log_in(server.key)
    for name, content in PAGES.items():
        app.upload(name, content.encode())
        assert_confined(tab, app.signed_url("read", name))

    app.upload("data.bin", b"\0\1")
    with page.expect_download() as started, contextlib.suppress(Error):  # The navigation becomes a download.
        page.goto(tab.origin + app.signed_url("read", "data.bin"))
    assert started.value.path().read_bytes() == b"\0\1"


def test_an_app_works_on_its_own_name_and_reaches_nothing_of_the_dashboards(tab, server, app):
    tab.log_in(server.key)
    page = open_app(tab, app)
    assert page.evaluate("[document.title, localStorage.ran, sessionStorage.length]") == ["app", "app", 0]
    assert (
        page.evaluate("navigator.serviceWorker.register('/worker.js').then((made) => made.scope)") == f"{app.origin}/"
    )
    status = "(url) => fetch(url).then((reply) => reply.status)"
    assert page.evaluate(status, f"{tab.origin}/v1/sandboxes") == 401

    dashboard = f"{tab.origin}/dashboard/"
    with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        page.evaluate(
            "(src) => document.body.append(Object.assign(document.createElement('iframe'), {src}))", dashboard
        )
    with page.context.expect_page() as opened:
        page.evaluate("(url) => { self.handle = open(url) }", dashboard)
    expect(opened.value.get_by_label("API key or password")).to_be_visible()
    page.wait_for_function("handle.closed")  # It is open, but no longer the app's to steer.


def test_a_port_on_the_apis_origin_leaves_nothing_in_the_browser(tab, server, app):
    """A page can make such requests, but only a copy in the cache would let a navigation show their replies."""
    native = Sandbox(Client(server), Client(server).get("/v1/sandboxes")["data"][0]["id"])
    proxy = Session(native, "/port-sessions", {"port": 8000, "protocol": "http"})
    routes = {"/dashboard/": app.to_port, f"/v1/sessions/{proxy.id}/proxy/": {"Authorization": f"Bearer {proxy.token}"}}
    tab.log_in(server.key)
    page = open_app(tab, app)
    for path, headers in routes.items():
        reply = server.request("GET", f"{path}clear", headers=headers).headers
        assert reply.get_all("Cache-Control") == ["no-store"] and reply["Content-Security-Policy"].startswith("sandbox")
        assert "Clear-Site-Data" not in reply and "Service-Worker-Allowed" not in reply

    assert page.evaluate(FETCH, [f"{tab.origin}/dashboard/main.js", app.to_port]) == "self.guest = true"
    assert_dashboard_is_whole(tab)


def test_nor_does_an_impostor_of_envd(tab, server, app):
    def behave(peer):
        if peer.kind == HTTP:
            peer.input.read(12)
            is_script = b".js" in peer.input.readline()
            type, body = ("javascript", "self.guest = true") if is_script else ("html", PAGES["page.html"])
            head = (
                f"HTTP/1.1 200 OK\r\nContent-Type: text/{type}\r\nContent-Length: {len(body)}\r\n"
                "Cache-Control: max-age=3600\r\nContent-Security-Policy: sandbox allow-scripts allow-same-origin\r\n"
                'Clear-Site-Data: "storage"\r\nSet-Cookie: guest=1\r\nRefresh: 0; url=/health\r\n\r\n'
            )
            peer.send([(head + body).encode()])
        peer.stall()

    tab.log_in(server.key)
    with Keeper(server, timeout=900) as box, Impostor(box, behave):
        assert (
            open_app(tab, app).evaluate(FETCH, [f"{tab.origin}/dashboard/main.js", box.headers]) == "self.guest = true"
        )
        assert_confined(tab, box.signed_url("read", "any"))
    assert_dashboard_is_whole(tab)
