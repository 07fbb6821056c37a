import io
import random
import re
from concurrent.futures import ThreadPoolExecutor

from PIL import Image
from playwright.sync_api import expect

from tests.blackbox.wire import MIB, settles
from tests.dashboard.support import MARKUP, guest_of
from tests.harness import wait_for
from tests.native.client import Sandbox

COPY_SELECTION = """terminal => {
    const clipboardData = new DataTransfer();
    terminal.dispatchEvent(new ClipboardEvent("copy", { clipboardData }));
    return clipboardData.getData("text/plain");
}"""


def test_a_sandbox_from_its_create_to_its_kill(tab, client):
    page = tab.log_in(client.key)
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()
    tab.button("New sandbox").click()
    page.get_by_label("CPUs").fill("33")
    tab.button("Create").click()
    expect(page.get_by_role("alert")).to_contain_text("from 1 to 32")
    tab.answer("Create", {"Name": MARKUP, "CPUs": "1", "Memory (MiB)": "512"})

    heading = page.get_by_role("heading", level=1)
    expect(heading).to_have_text(f"{MARKUP}running")
    expect(page.get_by_role("img", name=re.compile(r"^CPU: \d+% last"))).to_be_visible()
    expect(page.get_by_role("figure").last).to_contain_text(re.compile(r"Memory[\d.]+ [KM]iBof 512 MiB"))
    box = Sandbox(client, client.get("/v1/sandboxes")["data"][0]["id"])

    tab.button("Pause").press("Enter")
    expect(heading).to_contain_text("paused")
    assert box.state == "paused"
    tab.button("Resume").press("Enter")
    expect(heading).to_contain_text("running")

    box.patch(metadata={MARKUP: MARKUP})
    tab.link("Sandboxes").click()
    expect(tab.row(MARKUP).get_by_text(f"{MARKUP}={MARKUP}")).to_be_visible()
    tab.button("Kill").click()
    page.keyboard.press("Enter")  # The harmless button has the focus.
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert box.state == "running"
    tab.button("Kill").click()
    tab.answer("Kill")
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()
    tab.go(f"sandboxes/{box.id}")
    expect(page.get_by_role("alert")).to_contain_text(box.id)


def test_the_list_is_paged_filtered_and_live(tab, client):
    with ThreadPoolExecutor(4) as pool:
        boxes = list(pool.map(lambda n: client.create(name=f"box-{n}", metadata={"third": n % 3}), range(51)))
    page = tab.log_in(client.key)
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    asked = {url.partition("?")[0].removeprefix(tab.origin) for url in tab.urls if "sandboxes" in url}
    assert {path for path in asked if "dashboard" not in path} == {"/v1/sandboxes", "/sandboxes/metrics"}
    tab.link("Older").click()
    expect(rows).to_have_count(1)

    for text, count in ("third=1", 17), ("nobody", 0), ("box-7", 1), (boxes[9].e2b_id, 1):
        page.get_by_label("Search").fill(text)
        page.keyboard.press("Enter")
        expect(rows).to_have_count(count)
    pause = tab.button("Pause", tab.row("box-9"))
    pause.focus()
    boxes[9].patch(metadata={"news": "arrived"})
    expect(rows).to_contain_text("news=arrived")
    expect(pause).to_be_focused()

    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_label("State").select_option("paused")
    expect(page.get_by_text("No sandbox matches")).to_be_visible()


def test_looking_neither_wakes_a_sandbox_nor_counts_as_use(tab, client, server):
    waking = server.request(
        "POST",
        "/v2/sandboxes",
        {"templateID": "base", "timeout": 900, "autoPause": True, "autoResume": {"enabled": True}},
        {"X-API-Key": client.key},
    )
    assert waking.status == 201, waking.body
    resting = Sandbox(client, client.get("/v1/sandboxes")["data"][0]["id"])
    resting.do("pause")
    running = client.create()
    deadline = running.get()["expires_at"]

    page = tab.log_in(client.key)
    expect(page.locator("tbody tr")).to_have_count(2)
    looks = {"overview": "Runtime", "snapshots": "no snapshots", "network": "been blocked", "logs": "Sandbox created"}
    for box, tabs in (running, looks), (resting, looks | {"terminal": "its terminal", "files": "its files"}):
        for name, text in tabs.items():
            tab.go(f"sandboxes/{box.id}/{name}")
            expect(page.get_by_text(text)).to_be_visible()
    assert (resting.state, running.get()["expires_at"]) == ("paused", deadline)

    tab.button("Resume").click()
    expect(tab.button("Upload")).to_be_visible()
    tab.button("Pause").click()
    expect(page.get_by_text("The sandbox is paused")).to_be_visible()
    assert resting.state == "paused"


def screen_of(page) -> str:
    """xterm.js paints on a canvas, so this selects its text and copies that."""
    area = page.locator(".xterm-screen").bounding_box()
    page.mouse.move(area["x"] + 1, area["y"] + 1)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] - 2, area["y"] + area["height"] - 2)
    page.mouse.up()
    return page.locator(".xterm").evaluate(COPY_SELECTION)


def test_terminal(tab, client):
    box = client.create()
    page = tab.log_in(client.key, f"sandboxes/{box.id}/terminal")
    expect(page.locator(".console")).to_be_attached()  # The shell need not have started.
    page.keyboard.type("printf '\\303\\251%d <b id=planted>\\n' $((6 * 7))\n")
    wait_for(lambda: re.search(r"é42\s<b\sid=planted>", screen_of(page)), "the output")

    guest = guest_of(box)

    def columns():
        return int(guest.output("stty -F /dev/pts/0 size").split()[1])

    assert columns() > 120
    page.set_viewport_size({"width": 600, "height": 600})
    wait_for(lambda: screen_of(page) and columns() < 80, "the new size")

    page.keyboard.type("exit 3\n")
    expect(page.get_by_text("The shell has ended with status 3.")).to_be_visible()
    tab.button("New shell").click()
    expect(page.locator(".xterm textarea")).to_be_focused()
    page.keyboard.press("Shift+Escape")
    expect(page.locator(".xterm textarea")).not_to_be_focused()
    assert len(box.get("/processes")["data"]) == 1
    tab.link("Logs").click()
    settles(lambda: box.get("/processes")["data"], [])


def test_files(tab, client, tmp_path):
    box = client.create()
    guest = guest_of(box)
    guest.output(f"mkdir 'a #?%' && cd a* && echo '{MARKUP}' >'{MARKUP}.html' && ln -s /root barred", "user")
    page = tab.log_in(client.key, f"sandboxes/{box.id}/files")
    tab.link("a #?%/").click()
    tab.link(f"{MARKUP}.html").click()
    expect(page.locator("pre")).to_have_text(MARKUP)
    page.go_back()
    tab.link("barred").click()
    expect(page.get_by_role("alert")).to_contain_text("denied")
    page.go_back()

    def upload(**files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        with page.expect_file_chooser() as asked:
            tab.button("Upload").click()
        asked.value.set_files([tmp_path / name for name in files])

    large, picture = random.Random(1).randbytes(4 * MIB + 1), io.BytesIO()
    Image.new("RGB", (7, 5)).save(picture, "PNG")
    upload(**{"large": large, "empty": b"", "seven.png": picture.getvalue()})
    expect(page.locator("tbody tr")).to_have_count(5)
    assert tab.download(tab.button("Download", tab.row("large"))) == ("large", large)
    upload(empty=b"no longer")
    tab.answer("Replace")
    expect(tab.row("empty")).to_contain_text("9 B")
    assert guest.output("cat a*/empty", "user") == "no longer"
    tab.link("seven.png").click()
    expect(page.get_by_role("img", name="seven.png")).to_have_js_property("naturalWidth", 7)


def test_the_tree_of_snapshots_and_forks(tab, client):
    box = client.create(name="first")
    guest_of(box).output("echo before >/tmp/state")
    page = tab.log_in(client.key, f"sandboxes/{box.id}/snapshots")
    tab.button("New checkpoint").click()
    page.get_by_label("Also save its memory").uncheck()
    tab.answer("Save", {"Label": MARKUP})
    guest_of(box).output("echo after >/tmp/state")
    tab.button("Fork").click()
    tab.answer("Fork")
    tab.button("Roll back").click()
    tab.answer("Roll back")
    assert guest_of(box).output("cat /tmp/state") == "before"

    fork = Sandbox(client, client.get("/v1/sandboxes")["data"][0]["id"])
    grandchild = fork.do("fork")["results"][0]["sandbox_id"]
    tab.button("New sandbox").click()
    expect(page.get_by_text("Copy of")).to_be_visible()
    copy, snapshot = client.get("/v1/sandboxes")["data"][0]["id"], box.get("/snapshots")["data"][0]["id"]
    stranger = client.create()
    client.result(fork.call("DELETE"))

    def twig(*ids):
        return page.locator(" > ul > ".join(f"[data-key='{id}']" for id in ids))

    page.go_back()
    expect(twig(box.id, snapshot)).to_contain_text(MARKUP)
    expect(twig(box.id, snapshot, copy)).to_contain_text("made from a snapshot")
    expect(twig(box.id, fork.id)).to_contain_text("killed")
    expect(twig(box.id, fork.id, grandchild)).to_contain_text("forked")
    expect(twig(stranger.id)).to_have_count(0)


def test_denials(tab, client):
    box = client.create(network_policy={"egress": {"default_action": "deny"}})
    page = tab.log_in(client.key, f"sandboxes/{box.id}/network")
    expect(page.get_by_text("Nothing has been blocked")).to_be_visible()
    guest_of(box).run("getent ahostsv4 barred.invalid")
    expect(tab.row("barred.invalid").first).to_contain_text(re.compile("blocked.*DNS"))
