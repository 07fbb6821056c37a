"""Requests without a key, which make a node ask the database or all other nodes."""

import secrets
from concurrent.futures import ThreadPoolExecutor

from tests.blackbox.wire import Box
from tests.cluster.rig import SERVICES


def ask_for_nobody(node):
    return node.request("GET", "/files?path=/note", headers={"E2b-Sandbox-Id": secrets.token_hex(16)})


def test_more_than_a_node_asks_about_at_once_wait_their_turn(cluster):
    box, [node] = Box(cluster), cluster.api_nodes
    assert box.upload("/note", b"mine").status == 200
    signed = box.signed_url("read", "/note")
    asks = [
        lambda: ask_for_nobody(node),
        lambda: node.request("GET", signed.replace("note", "other")),
        lambda: node.request("GET", signed),
        lambda: node.api("GET", f"/sandboxes/{box.id}"),
    ]
    with ThreadPoolExecutor(200) as threads:
        statuses = list(threads.map(lambda ask: ask().status, asks * 100))
    assert statuses == [502, 401, 200, 200] * 100


def test_an_outage_does_not_tell_where_the_database_is(cluster):
    [node] = cluster.api_nodes
    cluster.postgres.stop()
    for _ in range(3):  # The first finds only that its connection has ended.
        for reply in (ask_for_nobody(node), node.request("GET", "/sandboxes", headers={"X-API-Key": "e2b_none"})):
            assert reply.status == 503 and b"database" in reply.body and SERVICES.encode() not in reply.body
