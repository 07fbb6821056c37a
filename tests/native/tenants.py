"""Two tenants on one server, each with one of everything."""

import secrets
from urllib.parse import urlsplit

from tests.blackbox.wire import OCTETS, Box
from tests.harness import Server
from tests.native import building
from tests.native.client import Client, Sandbox, expect
from tests.native.commands import Session
from tests.native.network_support import reference
from tests.native.warm import EMPTY_POOL, POOLS

UPLOAD_HASH = "a" * 64
TENANTS, KEYS, AUDIT = (f"/admin/api/v1/{name}" for name in ("tenants", "keys", "audit-events"))
USUAL_SCOPES = ["sandboxes", "templates", "volumes", "secrets"]
IDLE_WEBHOOK = {
    "name": "idle",
    "url": "http://localhost/",
    "enabled": False,
    "events": ["sandbox.lifecycle.killed"],
    "signatureSecret": "hidden",
}


def add_key(server: Server, tenant: str, *scopes: str, **fields) -> dict:
    body = {"name": secrets.token_hex(6), "tenant": tenant, "scopes": list(scopes) or None, **fields}
    return expect(Client(server).call("POST", KEYS, body), 201)


def add_tenant(server: Server, name: str, **quotas: int) -> str:
    """Returns a key with every scope that a tenant can have."""
    expect(Client(server).call("POST", TENANTS, {"name": name, "quotas": quotas}), 201)
    return add_key(server, name, *USUAL_SCOPES, "manage")["key"]


class Tenant:
    def __init__(self, server: Server, key: str) -> None:
        self.server, self.key = server, key
        self.client = Client(server, key)
        self.name = f"n{secrets.token_hex(6)}"

        created = self.client.create(metadata={"owner": self.name})
        self.native = Sandbox(self.client, created.id)
        connected = self.api("POST", f"/sandboxes/{created.e2b_id}/connect", {"timeout": 600})
        self.box = Box.existing(server, expect(connected, 200))
        assert self.box.upload("/tmp/mine", self.name.encode()).status == 200
        self.session = Session(self.native, "/commands", {"command": ["sleep", "600"]})
        with self.session.events() as events:
            next(events)
        self.proxy = Session(self.native, "/port-sessions", {"port": 8000, "protocol": "http"})
        self.port_token = expect(self.native.call("POST", "/ports/8000/open"), 200)["exposure"]["token"]["value"]
        operation = self.client.outcome(self.native.call("POST", ":checkpoint", {"memory": False}))
        expect(self.api("POST", f"{self.box.path}/snapshots", {"name": self.name, "memory": False}), 201)
        self.volume = expect(self.api("POST", "/volumes", {"name": self.name}), 201)
        secret = expect(self.api("POST", "/secrets", {"name": self.name, "value": "hidden"}), 201)
        built = expect(self.api("POST", "/v3/templates", {"name": f"{self.name}-built"}), 202)
        link = expect(self.api("GET", f"/templates/{built['templateID']}/files/{UPLOAD_HASH}"), 201)["url"]
        self.upload_link = urlsplit(link).path
        entry = building.enter(self.client)
        tenant = self.client.get("/admin/api/v1/whoami")["tenant"]
        pool = Client(server).call("PUT", POOLS, EMPTY_POOL, headers={"X-Alcove-Tenant": tenant})

        self.ids = {
            "e2b sandbox": self.box.id,
            "sandbox": created.id,
            "operation": operation["id"],
            "checkpoint": operation["result"]["controller_response"]["snapshot_id"],
            "session": self.session.id,
            "process": self.session.created["process_id"],
            "snapshot": expect(self.api("GET", f"/templates/aliases/{self.name}"), 200)["templateID"],
            "name": self.name,
            "template": built["templateID"],
            "build": built["buildID"],
            "entry": entry,
            "job": building.build(self.client, entry)["job_id"],
            "secret": secret["secretID"],
            "reference": reference(self.client, value="hidden"),
            "volume": self.volume["volumeID"],
            "pool": expect(pool, 200)["id"],
            "webhook": expect(self.api("POST", "/events/webhooks", IDLE_WEBHOOK), 201)["id"],
            "tenant": tenant,
            "key": add_key(server, tenant)["id"],
        }

    def api(self, method, path, body=None):
        return self.server.request(method, path, body, {"X-API-Key": self.key})

    def call(self, method, path, body=None):
        """With the credential of either API."""
        return self.client.call(method, path, body, headers={"X-API-Key": self.key, "X-Request-Id": "same"})

    def upload_build_file(self, link):
        return self.server.request("PUT", link, b"files", OCTETS)
