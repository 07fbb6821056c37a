"""E2B's REST API, as old and new clients see it."""

import json
import os
import re
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlencode

import pytest

from tests.blackbox.wire import GIB, MIB, Box, collect, listed, refusal, seconds, shell
from tests.harness import Server, wait_for

BASE = {"templateID": "base"}


def by_metadata(pairs):
    """Encoded three times, as the SDKs do."""
    escaped = {quote(name, safe=""): quote(value, safe="") for name, value in pairs.items()}
    return urlencode({"metadata": urlencode(escaped)})


@pytest.mark.parametrize(("route", "lifetime"), [("/sandboxes", 15), ("/v2/sandboxes", 300)])
def test_create_and_get(server, route, lifetime):
    before = time.time()
    with Box(server, route, metadata={"for": "tests"}) as box:
        assert re.fullmatch("[0-9a-f]{32}", box.id)
        assert uuid.UUID(box.id).version == 7
        assert box.created == {
            "sandboxID": box.id,
            "templateID": "base",
            "alias": "base",
            "clientID": box.created["clientID"],
            "envdVersion": "0.6.13",
            "envdAccessToken": box.token,
            "domain": f"localhost:{server.port}",
            "runtime": "container",
            "cpuCount": min(2, len(os.sched_getaffinity(0))),
            "memoryMB": 1024,
        }
        info = box.info()
        more = {"state": "running", "diskSizeMB": 10240, "metadata": {"for": "tests"}, "allowInternetAccess": True}
        assert info.items() >= (box.created | more).items()
        assert info["lifecycle"] == {"onTimeout": "kill", "autoResume": False}
        assert before - 0.001 <= seconds(info["startedAt"]) <= time.time()
        assert round(seconds(info["endAt"]) - seconds(info["startedAt"]), 3) == lifetime
        assert server.api("GET", f"{box.path}-{box.created['clientID']}").json == info


def test_insecure_sandbox_needs_no_token(server):
    with Box(server, "/sandboxes", secure=False) as box:
        assert server.request("GET", "/envs", headers=box.routing).status == 200


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"templateID": 1}, 400, "'templateID' must be a string"),
        *(
            ({"timeout": bad}, 400, "'timeout' must be a whole number from 1 to 2592000")
            for bad in (0, -1, 1.5, "9", 1e99)
        ),
        ({"metadata": {"a": 1}}, 400, "'metadata' must hold only strings, and 'a' is not one"),
        ({"envVars": {"A=B": ""}}, 400, "'envVars' holds 'A=B', which cannot name a variable"),
        ({"secure": "yes"}, 400, "'secure' must be true or false"),
        ({"cpuCount": 9999}, 400, f"cannot give 9999 CPUs: this host has {len(os.sched_getaffinity(0))}"),
    ],
    ids=str,
)
def test_create_refuses(server, fields, status, message):
    assert refusal(server.api("POST", "/v2/sandboxes", BASE | fields)) == (status, message)


def test_an_unknown_template_says_how_to_make_it(server):
    status, message = refusal(server.api("POST", "/v2/sandboxes", {"templateID": "absent"}))
    assert status == 404 and message.startswith("template 'absent' not found. To make it, use Template.build()")


@pytest.mark.parametrize(
    ("method", "route", "body"),
    [
        ("GET", "/sandboxes/{}", None),
        ("DELETE", "/sandboxes/{}", None),
        ("POST", "/sandboxes/{}/connect", {"timeout": 5}),
        ("POST", "/v2/sandboxes/{}/connect", None),
        ("POST", "/sandboxes/{}/timeout", {"timeout": 5}),
        ("POST", "/sandboxes/{}/refreshes", None),
    ],
)
def test_unknown_or_killed_sandbox(server, box, method, route, body):
    assert box.kill() == 204
    for name in (box.id, "nonexistingsandbox"):
        message = f"""sandbox "{name}" doesn't exist or you don't have access to it"""
        assert refusal(server.api(method, route.format(name), body)) == (404, message)


@pytest.mark.parametrize(
    ("start", "route", "body", "status", "left"),
    [
        (100, "{}/connect", {"timeout": 500}, 200, 500),
        (100, "{}/connect", {"timeout": 20}, 200, None),
        (100, "{}/connect", {}, 400, None),
        (100, "/v2{}/connect", None, 200, 300),
        (900, "/v2{}/connect", {}, 200, None),
        (100, "{}/timeout", {"timeout": 500}, 204, 500),
        (100, "{}/timeout", {"timeout": 20}, 204, 20),
        (100, "{}/timeout", {}, 400, None),
        (100, "{}/refreshes", {"duration": 500}, 204, 500),
        (100, "{}/refreshes", {"duration": 20}, 204, None),
        (10, "{}/refreshes", {"duration": 1}, 204, 15),
        (100, "{}/refreshes", {"duration": 3601}, 400, None),
    ],
    ids=str,
)
def test_moving_the_end(server, start, route, body, status, left):
    """`left` is the lifetime from the call on, or None if the end must stay."""
    with Box(server, timeout=start) as box:
        end, before = box.info()["endAt"], time.time()
        reply = server.api("POST", route.format(box.path), body)
        assert reply.status == status
        if status == 200:
            assert reply.json == box.created
        if left is None:
            assert box.info()["endAt"] == end
        else:
            assert before - 0.001 <= seconds(box.info()["endAt"]) - left <= time.time()


@pytest.mark.parametrize("timeout", [1, 0, -5])
def test_timeout_ends_the_sandbox_and_breaks_its_streams(server, box, timeout):
    with box.stream("Start", shell("sleep 300")) as connection:
        frames = connection.frames()
        next(frames)
        earliest = time.time() + timeout - 0.001
        assert server.api("POST", f"{box.path}/timeout", {"timeout": timeout}).status == 204
        with pytest.raises(ConnectionResetError):
            next(frames)
    assert time.time() >= earliest
    assert (box.request("GET", "/health").status, box.exists()) == (502, False)


def test_extended_sandbox_outlives_its_first_timeout(server):
    with Box(server, timeout=2) as extended, Box(server, timeout=2) as witness:
        assert server.api("POST", f"{extended.path}/timeout", {"timeout": 100}).status == 204
        wait_for(lambda: not witness.exists(), "the timeout")
        assert extended.output("echo here") == "here"


def test_one_of_many_kills_succeeds(box):
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: box.kill(), range(8))) == [204] + 7 * [404]


@pytest.mark.parametrize("restart", [None, signal.SIGTERM, signal.SIGKILL], ids=["at-once", "SIGTERM", "SIGKILL"])
def test_idempotency_key(own_server, restart):
    def create(body):
        return own_server.api("POST", "/v2/sandboxes", body, {"Idempotency-Key": "job-1"})

    first = create(b'{"templateID":"base","timeout":99}')
    if restart:
        own_server.stop(restart)
        own_server.start()
    again = create(b'{ "timeout": 99, "templateID": "base" }')
    assert (again.status, again.json) == (201, first.json)
    other = create(BASE)
    assert (refusal(other)[0], other.json["error_code"]) == (409, "idempotency_request_mismatch")
    assert listed(own_server) == [first.json["sandboxID"]]


def test_racing_creates_with_one_key_make_one_sandbox(server):
    metadata = {"race": uuid.uuid4().hex}
    arguments = ("POST", "/v2/sandboxes", BASE | {"metadata": metadata}, {"Idempotency-Key": metadata["race"]})
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: server.api(*arguments), range(8)))
    (made,) = listed(server, by_metadata(metadata))
    outcomes = {(reply.status, reply.json.get("sandboxID") or reply.json["error_code"]) for reply in replies}
    assert outcomes - {(409, "idempotency_in_progress")} == {(201, made)}
    server.api("DELETE", f"/sandboxes/{made}")


@pytest.mark.parametrize("key", ["UPPER", "a b", "a" * 256], ids=["case", "space", "long"])
def test_malformed_idempotency_key(server, key):
    reply = server.api("POST", "/v2/sandboxes", BASE, {"Idempotency-Key": key})
    assert refusal(reply) == (400, "Idempotency-Key must be 1 to 255 lowercase letters, digits and hyphens")


@pytest.fixture(scope="module")
def five():
    """A server with five sandboxes, and their ids from the oldest on."""
    with Server() as server:
        odd = {"a b": "c&d=é%+"}
        yield (
            server,
            [Box(server, metadata={"n": str(n), "parity": str(n % 2), **(odd if n == 3 else {})}).id for n in range(5)],
        )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", [4, 3, 2, 1, 0]),
        ("order=asc", [0, 1, 2, 3, 4]),
        ("limit=2", [4, 3]),
        ("state=running,paused", [4, 3, 2, 1, 0]),
        ("state=paused&state=running", [4, 3, 2, 1, 0]),
        ("state=paused", []),
        ("template=base", [4, 3, 2, 1, 0]),
        ("template=absent", []),
        (by_metadata({"parity": "1"}), [3, 1]),
        (by_metadata({"parity": "1", "n": "1"}), [1]),
        (by_metadata({"parity": "1", "n": "2"}), []),
        (by_metadata({"a b": "c&d=é%+"}), [3]),
    ],
)
def test_list(five, query, expected):
    server, ids = five
    assert listed(server, query) == [ids[n] for n in expected]


def test_list_from_a_start_time_includes_it(five):
    server, ids = five
    start = server.api("GET", f"/sandboxes/{ids[3]}").json["startedAt"]
    assert listed(server, urlencode({"startedAfter": start})) == [ids[4], ids[3]]


def test_old_list_filters_and_shows_no_token(five):
    server, ids = five
    entries = server.api("GET", "/sandboxes?" + by_metadata({"parity": "1"})).json
    assert [(entry["sandboxID"], "envdAccessToken" in entry) for entry in entries] == [(ids[3], False), (ids[1], False)]


@pytest.mark.parametrize(("order", "expected"), [("desc", [[4, 3], [2, 1], [0]]), ("asc", [[0, 1], [2, 3], [4]])])
def test_pages(five, order, expected):
    server, ids = five
    pages, token = [], ""
    while token is not None:
        reply = server.api("GET", f"/v2/sandboxes?order={order}&limit=2&nextToken={token}")
        assert reply.headers["X-Total-Running"] == "5"
        pages.append([ids.index(entry["sandboxID"]) for entry in reply.json])
        token = reply.headers["X-Next-Token"]
    assert pages == expected


def test_page_token_outlives_its_sandbox(five):
    server, ids = five
    with Box(server):
        token = server.api("GET", "/v2/sandboxes?limit=1").headers["X-Next-Token"]
    assert listed(server, f"nextToken={token}") == ids[::-1]


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=101", "order=up", "state=asleep", "nextToken=x", "startedAfter=today", "metadata=a"]
)
def test_bad_list_parameter_is_named(server, query):
    status, message = refusal(server.api("GET", f"/v2/sandboxes?{query}"))
    assert (status, message.split()[0]) == (400, f"'{query.partition('=')[0]}'")


def test_parameter_given_twice_is_refused(server):
    assert refusal(server.api("GET", "/v2/sandboxes?limit=1&limit=2")) == (400, "'limit' is given more than once")


def test_metrics(server):
    with Box(server, cpuCount=1, memoryMB=256) as box:
        sample = wait_for(lambda: server.api("GET", f"{box.path}/metrics").json, "a sample")[0]
        at = sample["timestampUnix"]
        assert (sample["cpuCount"], sample["memTotal"], int(seconds(sample["timestamp"]))) == (1, 256 * MIB, at)
        assert 0 < sample["memUsed"] < 32 * MIB
        assert 0 <= sample["cpuUsedPct"] <= 100
        assert 0 <= sample["diskUsed"] < 32 * MIB < 9.5 * GIB < sample["diskTotal"] <= 10 * GIB
        assert server.api("GET", f"{box.path}/metrics?start={at}&end={at}").json == [sample]
        assert server.api("GET", f"{box.path}/metrics?end={at - 1}").json == []
        assert server.api("GET", f"{box.path}/metrics?start=2&end=1").status == 400
        assert list(server.api("GET", f"/sandboxes/metrics?sandbox_ids={box.id},absent").json["sandboxes"]) == [box.id]


def test_logs_in_both_forms(server, box):
    def messages(query=""):
        return [entry["message"] for entry in server.api("GET", f"/v2{box.path}/logs?{query}").json["logs"]]

    with box.stream("Start", shell("exit 3")) as connection:
        collect(connection.frames())
    wait_for(lambda: len(messages()) == 3, "envd's entries")
    box.kill()
    story = ["Sandbox created", "Process started", "Process exited", "Sandbox killed"]
    assert messages() == story
    assert messages("direction=backward&limit=2") == story[:1:-1]
    assert messages("search=Process") == story[1:3]
    assert messages("level=error") == []

    old = server.api("GET", f"{box.path}/logs").json
    lines = [json.loads(entry["line"]) for entry in old["logs"]]
    assert [(line["level"], line["message"]) for line in lines] == [("info", message) for message in story]
    assert [entry["message"] for entry in old["logEntries"]] == story
    after = round(seconds(old["logs"][-1]["timestamp"]) * 1000) + 1
    assert server.api("GET", f"{box.path}/logs?start={after}").json == {"logs": [], "logEntries": []}
    assert messages(f"cursor={after}") == []
