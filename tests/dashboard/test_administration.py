import json

from playwright.sync_api import expect

from tests.dashboard.support import MARKUP
from tests.native import building
from tests.native.client import Client
from tests.native.tenants import KEYS, add_key


def test_login(tab, client, server):
    page = tab.page
    page.goto(f"{tab.origin}/dashboard")
    expect(page.get_by_label("API key or password")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_have_text("That key or password is wrong")

    tab.log_in("open sesame")
    page.reload()
    expect(page.get_by_label("Tenant")).to_have_value("default")
    assert "sesame" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    tab.button("Log out").click()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0

    page.get_by_label("API key or password").fill(add_key(server, "default", "metrics")["key"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("'read'")

    key = add_key(server, client.tenant)
    tab.log_in(f" {key['key']} ")
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()
    page.context.set_offline(True)
    tab.link("Builds").click()
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached")
    page.context.set_offline(False)
    expect(page.get_by_text("No builds yet")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert Client(server).call("DELETE", f"{KEYS}/{key['id']}").status == 204
    tab.go("sandboxes")
    expect(page.get_by_role("alert")).to_have_text("Your login has ended.")


def test_a_key_that_only_reads_is_offered_nothing_else(tab, client, server):
    box = client.create(name="watched")
    box.do("checkpoint", {"memory": False})
    page = tab.log_in(add_key(server, client.tenant, "read")["key"])
    expect(page.get_by_label("Views").get_by_role("link")).to_have_text(["Sandboxes", "Builds", "Quotas"])
    places = {
        "sandboxes": "watched",
        "quotas": "Requests a second",
        "keys": "no such page",
        f"sandboxes/{box.id}/terminal": "Runtime",
        f"sandboxes/{box.id}/snapshots": "disk only",
    }
    for place, text in places.items():
        tab.go(place)
        expect(page.get_by_text(text)).to_be_visible()
        expect(page.get_by_role("button")).to_have_text(["Log out"])
    expect(page.locator(".tabs a")).to_have_text(["Overview", "Snapshots and forks", "Network", "Logs"])


def test_a_build_is_followed_to_its_failure(tab, client, server):
    name = building.enter(client)
    building.submit(client, name, {"run": {"command": f"echo '{MARKUP}' | rev; exit 7"}})
    page = tab.log_in(client.key, "builds")
    tab.link(name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{name}failed")
    expect(page.get_by_role("alert")).to_contain_text("7")
    expect(page.locator("pre")).to_contain_text(MARKUP)
    expect(page.locator("pre")).to_contain_text(MARKUP[::-1])


def test_keys(tab, client, server):
    def revealed():
        secret = page.get_by_label("Key", exact=True).input_value()
        tab.answer("Done")
        return Client(server, secret)

    def status_of(holder):
        return holder.call("GET", "/v1/sandboxes").status

    page = tab.log_in(client.key, "keys")
    tab.button("New key").click()
    expect(page.get_by_label("admin")).to_have_count(0)
    page.get_by_label("secrets").uncheck()
    page.get_by_label("Expires").select_option("30d")
    tab.answer("Create", {"Name": "robot"})
    first = revealed()
    assert first.get("/admin/api/v1/whoami")["scopes"] == ["sandboxes", "templates", "volumes"]
    expect(tab.row("robot")).to_contain_text("in 30 days")

    tab.button("Rotate", tab.row("robot")).click()
    tab.answer("Rotate")
    second = revealed()
    assert (status_of(first), status_of(second)) == (401, 200)
    tab.button("Revoke", tab.row("robot")).click()
    tab.answer("Revoke")
    expect(tab.row("robot")).to_have_count(0)
    assert status_of(second) == 401

    tab.button("Rotate").click()  # The one that it is logged in with.
    tab.answer("Rotate")
    client.authorization = revealed().authorization
    tab.link("Sandboxes").click()
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()


def test_an_admin_makes_a_tenant_and_acts_for_it(tab, server):
    page = tab.log_in(server.key, "quotas")
    tab.button("New tenant").click()
    tab.answer("Create", {"Name": "research", "Sandboxes": "0"})
    card = page.get_by_role("region", name="research")
    expect(card).to_contain_text("0 of 0")
    tab.button("Edit quotas", card).click()
    tab.answer("Save", {"Sandboxes": "1"})

    page.get_by_label("Tenant", exact=True).select_option("research")
    tab.link("Sandboxes").click()
    tab.button("New sandbox").click()
    tab.answer("Create", {"Name": "theirs"})
    assert Client(server).get("/v1/sandboxes")["data"] == []
    page.reload()
    tab.button("Kill").click()
    tab.answer("Kill")

    tab.link("Audit log").click()
    page.get_by_label("Kind").select_option("change")
    expect(tab.row("DELETE /v1/sandboxes")).to_contain_text("default/initial")
    name, lines = tab.download(tab.button("Export"))
    assert name == "audit-research.jsonl"
    assert {(event["tenant"], event["kind"]) for event in map(json.loads, lines.splitlines())} == {
        ("research", "change")
    }

    tab.link("Quotas").click()
    tab.button("Delete", card).click()
    tab.answer("Delete")
    expect(page.get_by_label("Tenant", exact=True)).to_have_value("default")
    expect(card).to_have_count(0)
