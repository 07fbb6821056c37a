import re

from playwright.sync_api import Locator, Page, expect

from tests.blackbox.wire import Box
from tests.harness import Server
from tests.native.client import Sandbox

HOST = "alcove.localhost"
MARKUP = '<img src=x onerror="alert(1)"><b id=planted>&amp;'


class Tab:
    """A tab of the browser. It notes all that the dashboard must never do."""

    def __init__(self, server: Server, page: Page) -> None:
        self.page = page
        self.origin = f"http://{HOST}:{server.port}"
        self.urls: list[str] = []
        self.faults: list[str] = []
        self.provoked = "Failed to load resource"  # A pattern. Chromium says this of every refusal by the API.
        page.on("request", lambda request: self.urls.append(request.url))
        page.on("websocket", lambda socket: self.urls.append(socket.url.replace("ws", "http", 1)))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))

    def assert_clean(self) -> None:
        assert [url for url in self.urls if not url.removeprefix("blob:").startswith(f"{self.origin}/")] == []
        assert [fault for fault in self.faults if not re.search(self.provoked, fault)] == []
        assert self.page.context.cookies() == []
        assert self.page.locator("#planted").count() == 0

    def go(self, place: str = "") -> None:
        self.page.goto(f"{self.origin}/dashboard/#/{place}")

    def log_in(self, key: str, place: str = "") -> Page:
        self.go(place)
        self.page.get_by_label("API key or password").fill(key)
        self.page.keyboard.press("Enter")
        expect(self.button("Log out")).to_be_visible()
        return self.page

    def button(self, name: str, within: Locator | None = None) -> Locator:
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def link(self, name: str) -> Locator:
        return self.page.get_by_role("link", name=name, exact=True)

    def row(self, text: str) -> Locator:
        return self.page.get_by_role("row").filter(has_text=text)

    def answer(self, verb: str, fields: dict[str, str] | None = None) -> None:
        """Fills in the open dialog, and waits until it has done its work."""
        dialog = self.page.get_by_role("dialog")
        for label, value in (fields or {}).items():
            dialog.get_by_label(label, exact=True).fill(value)
        self.button(verb, dialog).click()
        expect(self.button(verb, dialog)).to_have_count(0)

    def download(self, button: Locator) -> tuple[str, bytes]:
        with self.page.expect_download() as started:
            button.click()
        return started.value.suggested_filename, started.value.path().read_bytes()


def guest_of(sandbox: Sandbox) -> Box:
    server, headers = sandbox.client.server, {"X-API-Key": sandbox.client.key}
    return Box.existing(server, server.request("GET", f"/sandboxes/{sandbox.e2b_id}", headers=headers).json)
