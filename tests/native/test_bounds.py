"""Limits of docs/limits.md on how many things there can be. Rows put in the database stand for thousands of calls."""

import json

import pytest

from tests.blackbox.state import query
from tests.harness import Server
from tests.native.building import ADMIN, enter
from tests.native.client import Client, expect, refusal
from tests.native.commands import command, exit_of


def test_templates_and_a_page_of_them(own_client):
    server = own_client.server
    server.stop()
    query(
        server,
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT 9999) "
        "INSERT INTO template_entries SELECT tenants.id, 't' || n, NULL, 1 FROM tenants, numbers",
    )
    server.start()
    last = enter(own_client)
    assert refusal(own_client.call("POST", ADMIN, {"name": "one-more"}))[:2] == (429, "quota_exceeded")
    assert own_client.call("DELETE", f"{ADMIN}/{last}").status < 300
    enter(own_client)

    page = own_client.get("/v1/templates?limit=1001")
    assert len(page["data"]) == 1000 and page["next_cursor"]
    assert page == own_client.get("/v1/templates?limit=1000")


def test_ports_with_the_closed_ones(own_client):
    server, box = own_client.server, own_client.create()
    expect(box.call("POST", "/ports/1/open"), 200)
    expect(box.call("POST", "/ports/1/close"), 200)
    server.stop()
    closed = json.loads(query(server, "SELECT exposures FROM sandboxes")[0])["1"]
    query(server, "UPDATE sandboxes SET exposures = ?", json.dumps(dict.fromkeys(range(1, 1024), closed)))
    server.start()
    expect(box.call("POST", "/ports/1024/open"), 200)
    assert refusal(box.call("POST", "/ports/1025/open"))[:2] == (429, "quota_exceeded")
    expect(box.call("POST", "/ports/1/open"), 200)


def test_operations_that_wait():
    with Server("host: {max_sandboxes: 1, queue_seconds: 50}") as server:
        client = Client(server)
        box = client.create()
        box.do("stop")
        client.create()  # It takes the only place, so that the start waits, and all else behind that.
        assert {box.call("POST", ":start").status for _ in range(256)} == {202}
        assert refusal(box.call("POST", ":start"))[:2] == (429, "rate_limited")
        assert client.result(box.call("DELETE"))["state"] == "deleted"


@pytest.mark.one_host("it opens the server's database")
def test_sessions_of_a_day(box):
    first, latest = command(box, "true"), command(box, "true")
    latest.forge(number=99_999)
    assert exit_of(command(box, "true").read())["exit_code"] == 0
    assert refusal(box.call("POST", "/commands", {"command": ["true"]}))[:2] == (429, "rate_limited")
    first.forge(number=2)
    assert exit_of(command(box, "true").read())["exit_code"] == 0


@pytest.mark.heavy
@pytest.mark.parametrize(("limit", "size"), [(1024, 0), (4, 8_000_000)], ids=["count", "output"])
def test_exited_processes(box, limit, size):
    def finish():
        session = command(box, "head", "-c", str(size), "/dev/zero")
        session.read()
        return f"/processes/{session.id}"

    oldest, second, *_ = [finish() for _ in range(limit)]
    assert box.call("GET", oldest).status == 200
    finish()
    assert [box.call("GET", path).status for path in (oldest, second)] == [404, 200]
