"""Operations, their events, and idempotency, also across a crash of the server."""

import itertools
import signal
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from e2b import Sandbox as E2BSandbox

from tests.harness import wait_for
from tests.native.client import Sandbox, expect, refusal
from tests.native.commands import run

WHOLE = ["operation.created", "operation.claimed", "operation.completed"]


def fresh():
    return uuid.uuid4().hex


def test_an_operation_and_its_events(client, box):
    accepted = expect(box.call("POST", ":suspend"), 202)
    path = f"/v1/operations/{accepted['operation_id']}"
    with client.events(f"{path}/events") as events:
        streamed = list(events)
    assert [(event.id, event.type) for event in streamed] == list(enumerate(WHOLE, 1))

    operation = client.get(path)
    assert (operation["kind"], operation["state"], operation["target_id"]) == ("suspend_sandbox", "succeeded", box.id)
    assert operation["created_at"] <= operation["started_at"] <= operation["completed_at"] == operation["updated_at"]
    assert operation["result"] == {
        "type": "sandbox",
        "sandbox_id": box.id,
        "state": "suspended",
        "action": "suspend",
        "controller_response": {"ok": True, "action": "suspend", "sandbox_id": box.id},
    }

    first = client.get(f"{path}/events?limit=2")
    rest = client.get(f"{path}/events?cursor={first['next_cursor']}")
    assert first["data"] + rest["data"] == [event.data for event in streamed] and rest["next_cursor"] is None
    for resumed in (
        client.events(f"{path}/events?cursor={first['next_cursor']}"),
        client.events(f"{path}/events", Last_Event_ID="2"),
    ):
        with resumed:
            assert list(resumed) == streamed[2:]
    with client.events(f"{path}/events", Last_Event_ID="3") as events:
        assert list(events) == []
    with client.events(f"{path}/events", Last_Event_ID="-1") as events:
        assert refusal(events.refused())[0] == 400


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("missing", "template_has_no_release"),
        ("seed:old", "template_release_not_found"),
        ("seed@sha256:000000000000", "template_release_not_found"),
    ],
)
def test_an_unknown_template_fails_the_operation(client, template, reason):
    failed = client.outcome(client.call("POST", "/v1/sandboxes", {"template": template}))
    assert (failed["state"], failed["terminal_error_code"], failed["result"]) == ("failed", "failed_precondition", None)
    assert failed["terminal_error"]["reason"] == reason
    assert client.get(f"/v1/operations/{failed['id']}/events")["data"][-1]["event_type"] == "operation.failed"
    assert client.call("GET", f"/v1/sandboxes/{failed['target_id']}").status == 404


def test_lifecycle_events_give_the_history_and_then_what_either_api_does(client, box):
    box.do("pause")
    E2BSandbox.connect(box.e2b_id)
    with client.events(f"{box.path}/lifecycle-events") as events:
        seen = list(itertools.islice(events, 9))
        E2BSandbox.pause(box.e2b_id)
        client.result(box.call("DELETE"))
        seen += itertools.islice(events, 6)
    kinds = [f"{verb}_sandbox" for verb in ("create", "pause", "resume", "pause", "delete")]
    assert [(event.data["event"]["kind"], event.type) for event in seen] == list(itertools.product(kinds, WHOLE))
    assert client.get(f"/v1/operations/{seen[6].data['operation_id']}")["result"]["state"] == "running"


def test_operations_run_in_the_order_of_their_arrival(client, box):
    verbs = ["suspend", "wake", "pause", "stop", "start", "pause", "resume"]
    replies = [box.call("POST", f":{verb}") for verb in verbs]
    states = [client.result(reply)["state"] for reply in replies]
    assert states == ["suspended", "running", "paused", "stopped", "running", "paused", "running"]


def test_a_wake_joins_one_that_is_last_in_line(client, box):
    for _ in range(10):  # Work for it to wait behind.
        box.call("POST", ":checkpoint")
    key = fresh()
    first, second = box.call("POST", ":wake"), box.call("POST", ":wake", key=key)
    assert first.json == second.json
    client.result(first)
    assert box.call("POST", ":wake", key=key).json == first.json != box.call("POST", ":wake").json


def test_a_key_stands_for_one_request(client):
    key, marker = fresh(), fresh()
    body = {"template": "base", "metadata": {"m": marker, "n": 1}}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: client.call("POST", "/v1/sandboxes", body, key=key), range(8)))
    spaced = b'{ "name": null, "metadata": {"n": 1, "m": "%b"},\n "template": "base" }' % marker.encode()
    replies.append(
        client.call("POST", "/api/v1/sandboxes", spaced, key=key, headers={"Content-Type": "application/json"})
    )
    assert len({(reply.status, reply.json["operation_id"], reply.json["sandbox_id"]) for reply in replies}) == 1
    assert len(client.get(f"/v1/sandboxes?metadata.m={marker}")["data"]) == 1
    assert refusal(client.call("POST", "/v1/sandboxes", {"template": "seed"}, key=key))[:2] == (
        409,
        "idempotency_conflict",
    )

    box = Sandbox(client, client.result(replies[0])["sandbox_id"])
    paused = box.call("POST", ":pause", key=key)  # Another route.
    client.result(paused)
    box.do("wake")
    assert box.call("POST", ":pause", key=key).json == paused.json and box.state == "running"
    with client.create() as other:
        assert refusal(other.call("POST", ":pause", key=key))[1] == "idempotency_conflict"

    deleted = box.call("DELETE", key=key)
    client.result(deleted)
    assert expect(box.call("DELETE", key=key), 202) == deleted.json
    assert box.call("DELETE").status == 404
    assert client.call("POST", "/v1/sandboxes", body, key=key).json["sandbox_id"] == box.id


def test_keys_and_operations_survive_a_crash(own_client):
    client = own_client
    created = client.call("POST", "/v1/sandboxes", {"template": "base"}, key="k")
    box = Sandbox(client, client.result(created)["sandbox_id"])
    deleted = client.outcome(box.call("DELETE", key="k"))
    client.server.stop(signal.SIGKILL)
    client.server.start()
    assert client.call("POST", "/v1/sandboxes", {"template": "base"}, key="k").json["sandbox_id"] == box.id
    assert client.outcome(box.call("DELETE", key="k")) == deleted
    assert client.get("/v1/sandboxes")["data"] == []


def crash_during(client, point, send):
    """Sends a request to a server that dies at that point, and sends it again to the next one."""
    server = client.server
    server.stop()
    server.start(ALCOVE_CRASH_AT=point)
    with suppress(OSError):
        send()
    assert server.process.wait(60) == -signal.SIGKILL
    server.start()
    return client.outcome(send())


def test_a_create_that_a_crash_cut_short_is_finished_once(own_client):
    client = own_client
    points = ["order:0", "create:0", "create:4", "create:7", "order:1"]
    for point in points:
        body = {"template": "base", "name": point}
        done = crash_during(
            client, point, lambda body=body: client.call("POST", "/v1/sandboxes", body, key=body["name"])
        )
        assert done["state"] == "succeeded", done
        types = [event["event_type"] for event in client.get(f"/v1/operations/{done['id']}/events")["data"]]
        assert types == [*WHOLE[:2], "operation.requeued", *WHOLE[1:]]
    boxes = client.get("/v1/sandboxes")["data"]
    assert [(box["name"], box["state"]) for box in reversed(boxes)] == [(point, "running") for point in points]
    assert len(client.server.slots()) == len(points)


@pytest.mark.parametrize(
    ("verb", "points", "state"),
    [
        ("suspend", ["order:0", "pause:4", "suspend:0", "suspend:3", "order:1"], "suspended"),
        ("checkpoint", ["checkpoint:6", "order:1"], "running"),
        ("fork", ["checkpoint:6", "order:1"], "running"),
    ],
)
def test_a_verb_that_a_crash_cut_short_is_finished_once(own_client, verb, points, state):
    client = own_client
    box = client.create()
    for count, point in enumerate(points, 1):
        done = crash_during(client, point, lambda point=point: box.call("POST", f":{verb}", key=point))
        assert (done["state"], box.state) == ("succeeded", state), done
        checkpoints = [each for each in box.get("/snapshots")["data"] if each["retention_tier"] == "checkpoint"]
        assert len(checkpoints) == (count if verb == "checkpoint" else 0)
        assert len(client.get("/v1/sandboxes")["data"]) == 1 + (count if verb == "fork" else 0)
        box.do("wake")


def query(server, sql):
    with closing(sqlite3.connect(server.data_dir / "alcove.db", 30)) as database, database:
        return database.execute(sql).fetchall()


def refuse_ends(server):
    """Until the trigger is dropped, the database takes all but the end of an operation."""
    query(
        server,
        "CREATE TRIGGER refusal BEFORE UPDATE ON orders WHEN new.finished_at > 0 BEGIN SELECT RAISE(ABORT, 'no'); END",
    )


def test_work_whose_end_was_never_stored_is_not_done_again(own_client):
    client, server = own_client, own_client.server
    box = client.create()
    refuse_ends(server)
    gone = client.call("POST", "/v1/sandboxes", {"template": "base"})
    E2BSandbox.kill(Sandbox(client, client.result(gone)["sandbox_id"]).e2b_id, **server.sdk_options)
    saved = box.call("POST", ":checkpoint")
    name = client.result(saved)["controller_response"]["snapshot_name"]
    rolled = box.call("POST", ":rollback", {"snapshot_name": name, "auto_restart": True})
    forked = box.call("POST", ":fork")
    [child] = client.result(forked)["results"]
    assert run(box, "touch", "work")[0] == 0
    E2BSandbox.pause(box.e2b_id, keep_memory=False, **server.sdk_options)

    server.stop(signal.SIGKILL)
    query(server, "DROP TRIGGER refusal")
    server.start()
    assert client.result(gone)["state"] == "deleted"
    assert client.result(saved)["controller_response"]["snapshot_name"] == name
    assert client.result(rolled)["state"] == "stopped"
    assert client.result(forked)["results"] == [child]
    assert {each["id"] for each in client.get("/v1/sandboxes")["data"]} == {box.id, child["sandbox_id"]}
    box.do("start")
    assert run(box, "test", "-e", "work")[0] == 0


def test_an_end_is_stored_once_the_database_takes_it(own_client):
    client, server = own_client, own_client.server
    box = client.create()
    refuse_ends(server)
    assert client.outcome(box.call("POST", ":rollback", {"snapshot_name": ""}))["state"] == "failed"
    query(server, "DROP TRIGGER refusal")
    wait_for(lambda: not query(server, "SELECT 1 FROM orders WHERE finished_at = 0"), "the end to be stored")
