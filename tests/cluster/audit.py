"""Holds a cluster's database against its lists, its guests and its objects."""

import json
from contextlib import suppress
from pathlib import Path

from tests.blackbox.state import Keeper
from tests.blackbox.wire import listed
from tests.chaos.api import short_id
from tests.cluster.node import Node
from tests.cluster.rig import Cluster
from tests.harness import read_or_empty, wait_for
from tests.native.client import Client, expect
from tests.native.warm import pools

PLACES = "SELECT s.id, n.name, s.slot FROM sandboxes s LEFT JOIN nodes n ON n.id = s.node WHERE s.state <> 'deleted'"
RECEIPTS = " UNION ".join(f"SELECT receipt FROM {table}" for table in ("snapshots", "images", "volume_backups"))
UNFINISHED = (
    "SELECT kind FROM operations WHERE state = 'running' UNION ALL SELECT verb FROM orders WHERE finished_at = 0 "
    "UNION ALL SELECT subject FROM arrivals"
)


def places(cluster: Cluster) -> dict[str, tuple[str, str]]:
    """Each sandbox's node and slot. This asks no node, so it never waits for one."""
    return {sandbox: (node, slot) for sandbox, node, slot in cluster.postgres.sql(PLACES)}


def await_loss(cluster: Cluster, node: Node) -> None:
    """Until all the others know of it."""

    def knows(other: Node) -> bool:
        nodes = expect(cluster.admin(None, "GET", "/nodes", through=other), 200)["nodes"]
        return all(each["state"] == "lost" for each in nodes if each["name"] == node.name)

    wait_for(lambda: all(knows(other) for other in cluster.servers if other is not node), f"{node} to be lost", 90)


def keeper_on(cluster: Cluster, node: Node) -> Keeper:
    """Those that land elsewhere stay until then, since they make this node the emptiest."""
    others = []
    while cluster.owner((keeper := Keeper(cluster, timeout=1000)).id) is not node:
        others.append(keeper)
        assert len(others) < 30, f"nothing is placed on {node}"
    for other in others:
        assert other.kill() == 204
    return keeper


def pids_in(node: Node, slot: str) -> list[int]:
    files = (file for parent in node.cgroups() for file in parent.glob(f"{slot}/**/cgroup.procs"))
    return sorted({int(pid) for file in files for pid in read_or_empty(file).split()})


def is_frozen(node: Node) -> bool:
    knobs = (parent / name for parent in node.cgroups() for name in ("freezer.state", "cgroup.freeze"))
    return any(read_or_empty(knob).strip() in ("FROZEN", "1") for knob in knobs)


def claimed_guests(node: Node) -> set[tuple[str, str]]:
    """By host name and slot. Those of warm pools have no sandbox's name."""
    found = {
        (read_or_empty(Path(f"/proc/{pid}/root/etc/hostname")).strip(), slot)
        for slot in node.guests()
        for pid in pids_in(node, slot)
    }
    return {(name, slot) for name, slot in found if len(name) == 32 and name.strip("0")}


def warm(node: Node) -> int:
    return sum(pool["ready_slots"] for pool in pools(node))


def needed_objects(cluster: Cluster) -> set[str]:
    receipts = [json.loads(text) for [text] in cluster.postgres.sql(RECEIPTS) if text]
    return {leaf for receipt in receipts for leaf in (receipt["index"], *receipt["packs"])}


def stored_objects(cluster: Cluster) -> set[str]:
    return {name.rpartition("/")[2] for name in cluster.s3.objects()}


def disagreements(cluster: Cluster) -> dict:
    known = places(cluster)
    guests = {(node.name, *guest) for node in cluster.nodes for guest in claimed_guests(node)}
    native = [short_id(each["id"]) for each in Client(cluster).get("/v1/sandboxes")["data"]]
    found = {
        "E2B's list": known.keys() ^ set(listed(cluster)),
        "the native list": known.keys() ^ set(native),
        "guests": guests ^ {(node, sandbox, slot) for sandbox, (node, slot) in known.items() if slot},
        "litter": [node for node in cluster.nodes if len(node.guests()) != len(claimed_guests(node)) + warm(node)],
        "frozen": [node for node in cluster.nodes if is_frozen(node)],
        "unfinished": cluster.postgres.sql(UNFINISHED),
        "missing objects": needed_objects(cluster) - stored_objects(cluster),
    }
    return {kind: items for kind, items in found.items() if items}


def assert_agrees(cluster: Cluster) -> None:
    with suppress(TimeoutError):
        wait_for(lambda: not disagreements(cluster), "agreement")
        return
    raise AssertionError(disagreements(cluster))
