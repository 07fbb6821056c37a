"""Warm pools through the admin routes."""

from tests.harness import Reply, Server, wait_for
from tests.native.client import Client, expect

POOLS = "/admin/api/v1/warm-pools"
POLICIES = "/admin/api/v1/warm-pool-policies"
EMPTY_POOL = {"template_name": "base", "vcpu": 1, "memory_mib": 512, "target_ready_slots": 0}
SIZE = {"cpuCount": 1, "memoryMB": 512}  # Of a create that such a pool serves.


def pools(server: Server) -> list[dict]:
    return Client(server).get(POOLS)


def put(server: Server, **fields: object) -> Reply:
    return Client(server).call("PUT", POOLS, {**EMPTY_POOL, "refill_per_tick": 10000, **fields})


def pin(server: Server, count: int, **fields: object) -> dict:
    """Returns the pool once it is full."""
    return full(server, expect(put(server, target_ready_slots=count, **fields), 200))


def now(server: Server, pool: dict) -> dict:
    return next(found for found in pools(server) if found["id"] == pool["id"])


def full(server: Server, pool: dict) -> dict:
    def filled() -> dict:
        found = now(server, pool)
        return found if found["ready_slots"] == found["target_ready_slots"] else {}

    return wait_for(filled, "the pool to fill", 120)


def drain(server: Server) -> None:
    for pool in pools(server):
        expect(Client(server).call("DELETE", f"{POOLS}/{pool['id']}"), 200)
