"""The desktop, through E2B's SDKs and through Playwright."""

import io

import pytest
from e2b_desktop import Sandbox
from PIL import Image

from tests.builtin.support import PATIENT, create, run_js
from tests.harness import wait_for

pytestmark = PATIENT

COLOUR = (0, 128, 96)
PAGE = f"""<title>A page in the sandbox</title>
<body style="background: rgb{COLOUR}; color: white"><h1>Hello from alcove</h1>
<input autofocus oninput="document.title = this.value">"""


@pytest.fixture(scope="module")
def desktop(server):
    with create(Sandbox, resolution=(1280, 800)) as sandbox:
        sandbox.files.write("site/index.html", PAGE)
        sandbox.commands.run("python3 -m http.server -d site 8000", background=True, timeout=0)
        wait_for(lambda: output(sandbox, "ss -Hltn sport 8000"), "the web server")
        yield sandbox


def output(sandbox, command):
    return sandbox.commands.run(f"{command} || true").stdout.strip()


def window_named(sandbox, title):
    return wait_for(lambda: output(sandbox, f"xdotool search --onlyvisible --name '{title}'"), title, 120)


def test_a_screenshot_shows_chromium_with_a_page_that_takes_keys(desktop, tmp_path):
    def shows_the_page():
        (tmp_path / "desktop.png").write_bytes(png := desktop.screenshot())
        return Image.open(io.BytesIO(png)).convert("RGB").getpixel((400, 500)) == COLOUR

    desktop.open("http://localhost:8000/")
    window = window_named(desktop, "A page in the sandbox")
    wait_for(shows_the_page, "the page on the screen")
    assert window in desktop.get_application_windows("chromium")
    desktop.write("typed")
    wait_for(lambda: desktop.get_window_title(window).startswith("typed"), "the keys to arrive")


def test_the_screen_and_the_mouse(desktop):
    assert desktop.get_screen_size() == (1280, 800)
    desktop.move_mouse(123, 456)
    assert desktop.get_cursor_position() == (123, 456)


def test_an_application_is_launched_by_name(desktop):
    desktop.launch("xfce4-terminal")
    assert window_named(desktop, "Terminal")


def test_the_js_sdk_and_playwright(desktop):
    run_js("desktop.test.mjs")
